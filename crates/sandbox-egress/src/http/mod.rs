//! The HTTP proxy.
//!
//! Each module uses only those before it: `flush_tracker`, `reply`, `upload`, `origin`, `takeover`,
//! `client`, `forward`, `server`.

mod client;
mod flush_tracker;
mod forward;
mod origin;
mod reply;
mod server;
mod takeover;
mod upload;

pub(crate) use server::serve;
