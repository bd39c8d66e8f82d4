//! Reads the HTTP requests to hosts that have a secret or a request rule, within TLS too.
//!
//! Each module uses only those before it: `placeholder`, `scrubber`, `secret`, `credentials`,
//! `certificates`, `verifier`, `interception`, `body`, `inspector`, `socket`, `websocket`, `origin`,
//! `requests`, `connection`, `absolute_form`.

mod absolute_form;
mod body;
mod certificates;
mod connection;
mod credentials;
mod inspector;
mod interception;
mod origin;
mod placeholder;
mod requests;
mod scrubber;
mod secret;
mod socket;
mod verifier;
mod websocket;

pub(crate) use absolute_form::forward;
pub(crate) use connection::serve;
pub(crate) use inspector::{Exchange, Inspector};
pub use interception::Interception;
pub(crate) use verifier::Roots;
