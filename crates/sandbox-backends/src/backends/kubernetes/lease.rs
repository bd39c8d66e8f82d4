//! Keeps moving a Job's deadline while its caller lives.
//!
//! A pod exits by itself when its connection is gone. The deadline ends one that does not, because a
//! sidecar lives on, or because a command that is not confined prevents it.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::kubectl::{self, CALL_TIMEOUT, Kubectl};
use crate::Error;
use crate::contract::transport;
use crate::sys::thread;

/// The deadline is moved after this many silence timeouts, which is every 5 minutes by default.
const RENEWAL_FACTOR: u32 = 10;
/// It is put this many renewals ahead, so that one which fails does no harm.
const RENEWALS_AHEAD: u32 = 3;
/// The first renewal must come before the deadline that the Job is made with.
const FIRST_RENEWAL: Duration = Duration::from_secs(300);

/// Dropping it stops the renewals.
pub(super) struct Lease {
    _stop: Sender<()>,
}

impl Lease {
    /// The Job must have been made after `began`, since its deadline counts from its start.
    pub fn keep(kubectl: &Kubectl, job: String, began: Instant) -> Result<Self, Error> {
        let interval = (transport::silence_timeout()? * RENEWAL_FACTOR).max(Duration::from_secs(5));
        let (kubectl, (stop, stopped)) = (kubectl.clone(), mpsc::channel());
        let renew = move || {
            let mut pause = interval.min(FIRST_RENEWAL).saturating_sub(began.elapsed());
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let deadline = began.elapsed() + interval * RENEWALS_AHEAD;
                let call = kubectl.set_deadline(&job, Some(deadline));
                let is_renewed = call.and_then(|it| it.finish(CALL_TIMEOUT)).is_ok();
                pause = if is_renewed { interval } else { interval / RENEWAL_FACTOR };
            }
        };
        thread::spawn("sandbox-lease", renew).map_err(kubectl::no_thread)?;
        Ok(Self { _stop: stop })
    }
}
