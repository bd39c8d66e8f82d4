//! Tells the user how far a long piece of work has come.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::parallel::lock;
use crate::store::Listener;
use crate::text::size_text;

const FIRST_LINE: Duration = Duration::from_millis(500);
const LATER_LINES: Duration = Duration::from_secs(2);

pub(crate) struct Progress<'a> {
    listener: Option<&'a Listener>,
    /// What is being done, such as "taking a checkpoint".
    action: &'a str,
    total: Option<u64>,
    /// The files and bytes done, and when the next line is due.
    state: Mutex<(u64, u64, Instant)>,
}

impl<'a> Progress<'a> {
    /// `total` is the number of files, if that is known.
    pub(crate) fn new(listener: Option<&'a Listener>, action: &'a str, total: Option<u64>) -> Self {
        Self { listener, action, total, state: Mutex::new((0, 0, Instant::now() + FIRST_LINE)) }
    }

    /// Counts one more file of this size.
    pub(crate) fn advance(&self, size: u64) {
        let Some(listener) = self.listener else { return };
        let (files, bytes, due) = &mut *lock(&self.state);
        (*files, *bytes) = (*files + 1, bytes.saturating_add(size));
        if Instant::now() >= *due {
            *due = Instant::now() + LATER_LINES;
            let total = self.total.map(|it| format!(" of {it}")).unwrap_or_default();
            listener(&format!("{}: {files}{total} files, {}", self.action, size_text(*bytes)));
        }
    }
}
