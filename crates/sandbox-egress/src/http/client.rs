//! The state of one client's connection.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use super::origin::Origin;
use super::takeover::Takeover;
use super::upload::Upload;
use crate::context::Context;
use crate::endpoint::Credential;

/// The state that all requests on one connection share.
pub(super) struct Client {
    pub context: Arc<Context>,
    pub credential: Option<Credential>,
    /// The connection to the server that the previous request used.
    pub origin: Mutex<Option<Origin>>,
    /// What to do with the socket once hyper has released it.
    pub takeover: Mutex<Option<Takeover>>,
    /// Notifying this takes the socket from hyper in the middle of a request.
    pub interrupt: Notify,
    pub has_unsent_output: AtomicBool,
    /// The upload of the latest request, while its connection lasts.
    pub upload: Mutex<Weak<Upload>>,
}
