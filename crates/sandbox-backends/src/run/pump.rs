//! Moves a command's output to where it belongs, within the cap, and feeds it its input.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox_policy::{Effective, OnMaxOutput};

use super::capture::Capture;
use super::state::{Progress, RunState};
use crate::Termination;
use crate::sys::thread::{self, lock};

const CHUNK: usize = 64 * 1024;

/// How long a run that was ended waits for a reader to take the rest of its output.
const PATIENCE: Duration = Duration::from_secs(2);

/// Counts a run's output against its cap.
pub(super) struct Budget {
    cap: Option<u64>,
    kills: bool,
    spent: AtomicU64,
    state: Arc<RunState>,
}

impl Budget {
    /// Counts `bytes`, and gives the part of them that is within the cap.
    pub fn spend<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(cap) = self.cap else { return bytes };
        let left = cap.saturating_sub(self.spent.fetch_add(bytes.len() as u64, Ordering::Relaxed));
        if left >= bytes.len() as u64 {
            return bytes;
        }
        if self.kills {
            self.state.observer.end(Termination::OutputLimit);
        }
        &bytes[..left as usize]
    }

    /// Counts that many bytes if all of them are within the cap, and else none.
    #[cfg(target_os = "linux")]
    fn reserve(&self, bytes: u64) -> bool {
        let within = |spent: u64| Some(spent + bytes).filter(|sum| self.cap >= Some(*sum));
        self.spent.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).is_ok()
    }

    fn exceeded(&self) -> bool {
        self.cap.is_some_and(|cap| self.spent.load(Ordering::Relaxed) > cap)
    }
}

pub(super) enum Sink {
    File(File),
    /// The capture of standard output (0) or standard error (1).
    Capture(usize),
}

/// The threads that move a run's bytes.
pub(super) struct Pumps {
    budget: Arc<Budget>,
    capture: Arc<Mutex<Capture>>,
    /// Hangs up once the tree is gone. A copy of a pipe's other end may live on in some process that
    /// the caller forked, so the pumps cannot count on reaching the end of the stream.
    over: Option<(Arc<PipeReader>, PipeWriter)>,
}

impl Pumps {
    pub fn new(policy: &Effective, state: &Arc<RunState>) -> Self {
        let (cap, kills) = (policy.max_output(), policy.on_max_output() == OnMaxOutput::Kill);
        let budget = Budget { cap, kills, spent: AtomicU64::new(0), state: state.clone() };
        let capture = Capture::new(cap.filter(|_| !kills));
        Self { budget: Arc::new(budget), capture: Arc::new(Mutex::new(capture)), over: None }
    }

    pub fn budget(&self) -> Arc<Budget> {
        self.budget.clone()
    }

    /// Gives the end of a new pipe, all of whose bytes go to `sink`.
    pub fn drain_into(&mut self, mut sink: Sink) -> io::Result<PipeWriter> {
        let (source, writer) = io::pipe()?;
        let over = self.over()?;
        let (budget, capture) = (self.budget.clone(), self.capture.clone());
        let running = Running::new(&self.budget.state);
        thread::spawn("sandbox-output", move || {
            let _running = running;
            let pumped = pump(&source, &over, |bytes| {
                let allowed = budget.spend(bytes);
                match &mut sink {
                    Sink::File(file) => {
                        write_all(file, allowed)?;
                        #[cfg(target_os = "linux")]
                        if bytes.len() == CHUNK && is_pipe(file) {
                            splice_flood(&source, file, &budget)?;
                        }
                    }
                    Sink::Capture(stream) if budget.kills => lock(&capture).push(*stream, allowed),
                    Sink::Capture(stream) => lock(&capture).push(*stream, bytes),
                }
                Ok(())
            });
            // When the reader has gone the pipe closes, and the command learns it as it would have.
            // Of a full disk it would learn nothing, and seem to have succeeded.
            let gone = [io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset];
            if let Some(error) = pumped.err().filter(|error| !gone.contains(&error.kind())) {
                budget.state.observer.notice(format!("cannot write the command's output: {error}"));
                budget.state.observer.end(Termination::Cancelled);
            }
        })?;
        Ok(writer)
    }

    /// Gives the end of a new pipe, from which `bytes` can be read.
    pub fn feed(&mut self, bytes: Arc<[u8]>) -> io::Result<PipeReader> {
        /// A new pipe takes this much without blocking.
        const ROOM: usize = 4096;
        let (reader, mut writer) = io::pipe()?;
        if bytes.len() <= ROOM {
            writer.write_all(&bytes)?;
        } else {
            // A command need not read its input: the write then fails, and the thread ends.
            thread::spawn("sandbox-input", move || drop(writer.write_all(&bytes)))?;
        }
        Ok(reader)
    }

    fn over(&mut self) -> io::Result<Arc<PipeReader>> {
        let (reader, writer) = match self.over.take() {
            Some(over) => over,
            None => io::pipe().map(|(reader, writer)| (Arc::new(reader), writer))?,
        };
        Ok(self.over.insert((reader, writer)).0.clone())
    }

    /// After the tree is gone: what was captured, and whether any output was dropped.
    ///
    /// A reader that takes nothing cannot hold the run for long past its `deadline`.
    pub fn finish(mut self, deadline: Option<Instant>) -> ([Vec<u8>; 2], bool) {
        if let Some((_reader, mut writer)) = self.over.take() {
            drop(writer.write_all(&[0]));
            let (run, observer) = (&self.budget.state, &self.budget.state.observer);
            let settled = |state: &Progress| state.pumps_running == 0;
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            drop(run.wait_until(left, |state| settled(state) || state.abandoned));
            let stuck = !settled(&run.wait_until(Some(PATIENCE), settled));
            if stuck && !run.progress().abandoned {
                observer.notice("the last output had not been read when the time was up".into());
                observer.set_termination(Termination::TimedOut);
            }
        }
        (lock(&self.capture).take(), self.budget.exceeded())
    }
}

/// Counts a pump among those that the report waits for.
struct Running(Arc<RunState>);

impl Running {
    fn new(state: &Arc<RunState>) -> Self {
        state.progress().pumps_running += 1;
        Self(state.clone())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.update(|state| state.pumps_running -= 1);
    }
}

fn pump(
    mut source: &PipeReader,
    over: &PipeReader,
    mut deliver: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    let mut widened = false;
    #[cfg(unix)]
    rustix::io::ioctl_fionbio(source, true)?;
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(read) => {
                if read == CHUNK && !std::mem::replace(&mut widened, true) {
                    widen(source);
                }
                deliver(&buffer[..read])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if !more_to_read(source, over)? {
                    return Ok(());
                }
            }
            Err(error) => return Err(error),
        }
    }
}

#[cfg(target_os = "linux")]
fn is_pipe(file: &File) -> bool {
    use std::os::unix::fs::FileTypeExt;
    file.metadata().is_ok_and(|found| found.file_type().is_fifo())
}

/// Hands pages from pipe to pipe without copying them, while there are many and all fit the cap.
#[cfg(target_os = "linux")]
fn splice_flood(source: &PipeReader, sink: &File, budget: &Budget) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
    use rustix::pipe::{SpliceFlags, splice};
    loop {
        let mut left = ioctl_fionread(source)?;
        if left < CHUNK as u64 || !budget.reserve(left) {
            return Ok(());
        }
        while left > 0 {
            match splice(source, None, sink, None, left as usize, SpliceFlags::NONBLOCK) {
                Ok(moved @ 1..) => left -= moved as u64,
                Err(Errno::AGAIN | Errno::INTR) if ioctl_fionread(source)? > 0 => {
                    retry_on_intr(|| poll(&mut [PollFd::new(sink, PollFlags::OUT)], None))?;
                }
                // Where the command took its own bytes back or the call is forbidden, reading goes on.
                _ => {
                    budget.spent.fetch_sub(left, Ordering::Relaxed);
                    return Ok(());
                }
            }
        }
    }
}

/// A command that fills its pipe gets a larger one, which saves a switch of threads for each chunk.
fn widen(_pipe: &PipeReader) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 16 * CHUNK);
}

#[cfg(unix)]
fn more_to_read(source: &PipeReader, over: &PipeReader) -> io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    // `over` is looked at first: if it is ready, all output was written before `source` is.
    let mut fds = [PollFd::new(over, PollFlags::IN), PollFd::new(source, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    Ok(!fds[1].revents().is_empty())
}

#[cfg(not(unix))]
fn more_to_read(_: &PipeReader, _: &PipeReader) -> io::Result<bool> {
    Ok(true)
}

/// As `Write::write_all`, also to a descriptor that its owner has made non-blocking.
pub(super) fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            #[cfg(unix)]
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                use rustix::event::{PollFd, PollFlags, poll};
                let mut fds = [PollFd::new(file, PollFlags::OUT)];
                rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
