//! Secrets: values that a command can have sent to a host, and cannot read.

mod declaration;
mod rule;
mod value;
mod wide_hosts;

pub use declaration::{Secret, SecretSource};
pub(crate) use declaration::{check_header, check_name};
pub use rule::{SecretRule, goes_unencrypted_to, guards_header};
pub use value::SecretValue;
