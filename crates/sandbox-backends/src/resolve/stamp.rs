//! Tells whether a file has changed, by its inode and its ctime.

use sandbox_fs::Metadata;

/// Identifies one version of a file, since no command can set a ctime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub id: (u64, u64),
    pub changed: Time,
}

/// Seconds and nanoseconds since the epoch.
pub(crate) type Time = (i64, i64);

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        Self { id: metadata.id, changed: metadata.changed }
    }

    /// Returns whether any change after `now` is sure to give another stamp.
    pub fn is_settled(&self, now: Time) -> bool {
        // A filesystem that keeps no fraction may round to two seconds.
        self.changed < (now.0 - if self.changed.1 == 0 { 2 } else { 0 }, now.1)
    }
}

/// Returns a time that is no later than the ctime of anything that changes from now on. The
/// kernel's clock for files lags by up to one tick.
pub(crate) fn now() -> Time {
    let tick = std::time::Duration::from_millis(10);
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(tick);
    (now.as_secs() as i64, now.subsec_nanos().into())
}
