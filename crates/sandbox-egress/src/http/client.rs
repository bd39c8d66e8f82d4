//! The state of one client's connection.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::origin::Origin;
use super::takeover::Takeover;
use crate::context::Context;
use crate::endpoint::Credential;

/// What the requests of one connection share.
pub(super) struct Client {
    pub context: Arc<Context>,
    pub credential: Option<Credential>,
    /// The connection that the last request used.
    pub origin: Mutex<Option<Origin>>,
    /// What happens to the socket when hyper is done with it.
    pub takeover: Mutex<Option<Takeover>>,
    /// Takes the socket from hyper in the middle of a request.
    pub interrupt: Notify,
    pub has_unsent_output: Arc<AtomicBool>,
}
