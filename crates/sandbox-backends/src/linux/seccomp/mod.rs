//! System call filtering: the seccomp filter, its baseline rules, and the supervisor that handles
//! its notifications.

mod baseline;
mod filter;
mod mailbox;
mod notify;
mod ownership;
mod shell_restart;
mod supervisor;
mod workers;

pub(crate) use filter::{Action, Filter, Test};
pub(crate) use mailbox::Mailbox;
pub(crate) use notify::{Call, Reply};
pub(crate) use supervisor::{Handler, Supervisor};
