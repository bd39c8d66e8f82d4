//! The threads that copy a command's output to its destination, within the cap, and feed its input.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
#[cfg(target_os = "linux")]
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandbox_policy::{Effective, OnMaxOutput};

use super::capture::Capture;
use super::state::{Progress, RunState};
use super::tail::Tail;
use crate::Termination;
use crate::sys::descriptor::write_all;
use crate::sys::thread::{self, lock};
#[cfg(target_os = "linux")]
use crate::{Request, contract::OutputMeter, model::Stream, sys::counter::Counter};

const CHUNK: usize = 64 * 1024;

/// How long a run that was killed or timed out waits for a reader to take the rest of its output.
pub(super) const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const INTERRUPTION_CHECK: Duration = Duration::from_millis(100);

/// Counts a run's output against its cap.
pub(super) struct OutputLimiter {
    cap: Option<u64>,
    /// How much is passed on as it comes, which is the cap less the room for a tail.
    head: Option<u64>,
    tail: Mutex<Option<Tail>>,
    kills: bool,
    counted: AtomicU64,
    /// The count of the [`OutputMeter`], if there is one.
    #[cfg(target_os = "linux")]
    shared_count: OnceLock<Counter>,
    state: Arc<RunState>,
}

impl OutputLimiter {
    /// Counts the `bytes` of a stream or, for `None`, of the PTY. Returns the prefix to pass on now,
    /// and holds the rest if a tail is kept.
    pub fn pass<'a>(&self, stream: Option<usize>, bytes: &'a [u8]) -> &'a [u8] {
        let allowed = self.count_and_truncate(bytes);
        if allowed.len() < bytes.len() {
            lock(&self.tail).iter_mut().for_each(|it| it.push(stream, &bytes[allowed.len()..]));
        }
        allowed
    }

    /// Counts `bytes`, and returns the prefix that fits within the head.
    fn count_and_truncate<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        let Some(head) = self.head else { return bytes };
        #[cfg(target_os = "linux")]
        self.share_count(bytes.len());
        let left =
            head.saturating_sub(self.counted.fetch_add(bytes.len() as u64, Ordering::Relaxed));
        if left >= bytes.len() as u64 {
            return bytes;
        }
        if self.kills {
            self.state.observer.end(Termination::OutputLimit);
        }
        &bytes[..left as usize]
    }

    /// Counts this many bytes if they all fit within the head, and returns whether they did.
    #[cfg(target_os = "linux")]
    fn reserve(&self, bytes: u64) -> bool {
        let within = |counted: u64| Some(counted + bytes).filter(|sum| self.head >= Some(*sum));
        self.counted.fetch_update(Ordering::Relaxed, Ordering::Relaxed, within).is_ok()
    }

    /// Call this only once the bytes have left their pipe, or they would count twice.
    #[cfg(target_os = "linux")]
    fn share_count(&self, bytes: usize) {
        self.shared_count.get().into_iter().for_each(|count| count.add(bytes as u64));
    }

    /// If the reader has gone, the pipe closes and the command sees a broken pipe, as it would without
    /// the sandbox. It would not notice another error, such as a full disk, and would seem to have
    /// succeeded.
    fn check_written(&self, result: io::Result<()>) {
        let gone = [io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset];
        if let Some(error) = result.err().filter(|error| !gone.contains(&error.kind())) {
            self.state.observer.notice(format!("cannot write the command's output: {error}"));
            self.state.observer.end(Termination::Cancelled);
        }
    }

    fn exceeded(&self) -> bool {
        self.cap.is_some_and(|cap| self.counted.load(Ordering::Relaxed) > cap)
    }
}

pub(super) enum Sink {
    File(File),
    Capture,
}

/// The threads that copy a run's input and output.
pub(super) struct Pumps {
    limiter: Arc<OutputLimiter>,
    capture: Arc<Mutex<Capture>>,
    /// A pipe that becomes readable once the process tree is gone. A process that the caller forked
    /// may still hold the write end of an output pipe, so the threads cannot rely on end of file.
    tree_gone: Option<(Arc<PipeReader>, PipeWriter)>,
}

impl Pumps {
    pub fn new(policy: &Effective, state: &Arc<RunState>) -> Self {
        let (cap, kills) = (policy.max_output(), policy.on_max_output() == OnMaxOutput::Kill);
        let with_tail = cap.filter(|_| policy.on_max_output() == OnMaxOutput::KeepTail);
        let limiter = OutputLimiter {
            cap,
            head: cap.map(|cap| cap - with_tail.map_or(0, Tail::size)),
            tail: Mutex::new(with_tail.map(Tail::new)),
            kills,
            counted: AtomicU64::new(0),
            #[cfg(target_os = "linux")]
            shared_count: OnceLock::new(),
            state: state.clone(),
        };
        let capture = Capture::new(cap.filter(|_| !kills));
        Self { limiter: Arc::new(limiter), capture: Arc::new(Mutex::new(capture)), tree_gone: None }
    }

    pub fn limiter(&self) -> Arc<OutputLimiter> {
        self.limiter.clone()
    }

    /// Returns a meter of the command's streams, if passing the cap ends the run.
    #[cfg(target_os = "linux")]
    pub fn meter(&self, command: &[File; 3], request: &Request) -> io::Result<Option<OutputMeter>> {
        let Some(cap) = self.limiter.cap.filter(|_| self.limiter.kills) else { return Ok(None) };
        let [_, stdout, stderr] = command;
        // Holding a stream that the caller reads itself would keep its end of file from it.
        let hold = |file: &File, stream: &Stream| {
            let is_wanted = is_pipe(file) && !matches!(stream, Stream::Piped);
            is_wanted.then(|| file.try_clone().map(Arc::new)).transpose()
        };
        let stderr_pipe = hold(stderr, &request.stderr.0)?;
        let stderr_pipe = stderr_pipe.filter(|_| !super::streams::same_file(stdout, stderr));
        let pipes = [hold(stdout, &request.stdout.0)?, stderr_pipe];
        let new = Counter::new()?;
        let taken = self.limiter.shared_count.get_or_init(|| new).clone();
        Ok(Some(OutputMeter { cap, taken, pipes }))
    }

    /// Says where the tail of standard output (0) or standard error (1) goes, if one is kept.
    pub fn send_tail_to(&self, stream: usize, sink: &File, is_terminal: bool) -> io::Result<()> {
        if let Some(tail) = lock(&self.limiter.tail).as_mut() {
            tail.add_sink(stream, sink.try_clone()?, is_terminal);
        }
        Ok(())
    }

    /// Returns the write end of a new pipe for standard output (0) or standard error (1), whose
    /// contents a thread copies to `sink`.
    pub fn drain_into(&mut self, stream: usize, sink: Sink) -> io::Result<PipeWriter> {
        if let Sink::File(file) = &sink {
            self.send_tail_to(stream, file, false)?;
        }
        let (source, writer) = io::pipe()?;
        let tree_gone = self.tree_gone()?;
        let (limiter, capture) = (self.limiter.clone(), self.capture.clone());
        let running = RunningGuard::new(&self.limiter.state);
        thread::spawn("sandbox-output", move || {
            let _running = running;
            let pumped = pump(&source, &tree_gone, |bytes| {
                let allowed = match sink {
                    Sink::File(_) => limiter.pass(Some(stream), bytes),
                    Sink::Capture => limiter.count_and_truncate(bytes),
                };
                match &sink {
                    // Past the cap nothing is written, so no write would find the reader gone.
                    Sink::File(file) if allowed.is_empty() => check_reader(file)?,
                    Sink::File(file) => {
                        write_all(file, allowed)?;
                        #[cfg(target_os = "linux")]
                        if bytes.len() == CHUNK && is_pipe(file) {
                            splice_bulk(&source, file, &limiter)?;
                        }
                    }
                    Sink::Capture if limiter.kills => lock(&capture).push(stream, allowed),
                    Sink::Capture => lock(&capture).push(stream, bytes),
                }
                Ok(())
            });
            limiter.check_written(pumped);
        })?;
        Ok(writer)
    }

    /// Returns the read end of a new pipe that yields `bytes`.
    pub fn feed(&mut self, bytes: Arc<[u8]>) -> io::Result<PipeReader> {
        /// A new pipe accepts this many bytes without blocking.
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

    fn tree_gone(&mut self) -> io::Result<Arc<PipeReader>> {
        let (reader, writer) = match self.tree_gone.take() {
            Some(tree_gone) => tree_gone,
            None => io::pipe().map(|(reader, writer)| (Arc::new(reader), writer))?,
        };
        Ok(self.tree_gone.insert((reader, writer)).0.clone())
    }

    /// Returns the captured output, and whether any output was dropped. Call it after the process
    /// tree is gone.
    ///
    /// A reader that has stopped reading cannot delay the run for long past its `deadline`, or
    /// once `is_interrupted` holds.
    pub fn finish(
        mut self,
        deadline: Option<Instant>,
        is_interrupted: impl Fn() -> bool,
    ) -> ([Vec<u8>; 2], bool) {
        let mut is_drained = true;
        if let Some((_reader, mut writer)) = self.tree_gone.take() {
            drop(writer.write_all(&[0]));
            is_drained = self.wait_for_threads(deadline, &is_interrupted);
        }
        let tail = lock(&self.limiter.tail).take();
        if let Some(tail) = tail.filter(|_| is_drained) {
            let (limiter, running) = (self.limiter.clone(), RunningGuard::new(&self.limiter.state));
            let spawned = thread::spawn("sandbox-output", move || {
                let _running = running;
                limiter.check_written(tail.write());
            });
            self.limiter.check_written(spawned.map(drop));
            self.wait_for_threads(deadline, &is_interrupted);
        }
        (lock(&self.capture).take(), self.limiter.exceeded())
    }

    /// Returns whether the output threads have ended.
    fn wait_for_threads(
        &self,
        deadline: Option<Instant>,
        is_interrupted: impl Fn() -> bool,
    ) -> bool {
        let (run, observer) = (&self.limiter.state, &self.limiter.state.observer);
        let is_drained = |state: &Progress| state.pumps_running == 0;
        let is_late = || deadline.is_some_and(|deadline| deadline <= Instant::now());
        let is_over = |state: &Progress| is_drained(state) || state.abandoned;
        while !(is_late()
            || is_interrupted()
            || is_over(&run.wait_until(Some(INTERRUPTION_CHECK), is_over)))
        {}
        let has_timed_out = is_late();
        let stuck = !is_drained(&run.wait_until(Some(DRAIN_TIMEOUT), is_drained));
        if stuck && !run.progress().abandoned {
            let when = if has_timed_out { "the time was up" } else { "a signal ended the run" };
            observer.notice(format!("the last output had not been read when {when}"));
            if has_timed_out {
                observer.set_termination(Termination::TimedOut);
            }
        }
        !stuck
    }
}

/// A guard that counts an output thread as running. The report waits for all of them.
struct RunningGuard(Arc<RunState>);

impl RunningGuard {
    fn new(state: &Arc<RunState>) -> Self {
        state.progress().pumps_running += 1;
        Self(state.clone())
    }
}

impl Drop for RunningGuard {
    fn drop(&mut self) {
        self.0.update(|state| state.pumps_running -= 1);
    }
}

fn pump(
    mut source: &PipeReader,
    tree_gone: &PipeReader,
    mut deliver: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    let mut enlarged = false;
    #[cfg(unix)]
    rustix::io::ioctl_fionbio(source, true)?;
    loop {
        match source.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(read) => {
                if read == CHUNK && !std::mem::replace(&mut enlarged, true) {
                    enlarge_pipe(source);
                }
                deliver(&buffer[..read])?;
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                if !more_to_read(source, tree_gone)? {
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

/// Moves data from pipe to pipe with `splice`, without copying it, while a full chunk is waiting
/// and all of it fits within the cap.
#[cfg(target_os = "linux")]
fn splice_bulk(source: &PipeReader, sink: &File, limiter: &OutputLimiter) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::{Errno, ioctl_fionread, retry_on_intr};
    use rustix::pipe::{SpliceFlags, splice};
    loop {
        let mut left = ioctl_fionread(source)?;
        if left < CHUNK as u64 || !limiter.reserve(left) {
            return Ok(());
        }
        while left > 0 {
            match splice(source, None, sink, None, left as usize, SpliceFlags::NONBLOCK) {
                Ok(moved @ 1..) => {
                    left -= moved as u64;
                    limiter.share_count(moved);
                }
                Err(Errno::AGAIN | Errno::INTR) if ioctl_fionread(source)? > 0 => {
                    retry_on_intr(|| poll(&mut [PollFd::new(sink, PollFlags::OUT)], None))?;
                }
                // If the command read its own bytes back, or `splice` is forbidden, fall back to
                // `read`.
                _ => {
                    limiter.counted.fetch_sub(left, Ordering::Relaxed);
                    return Ok(());
                }
            }
        }
    }
}

/// Fails with `BrokenPipe` if the reader of a pipe or socket has closed it.
#[cfg(unix)]
fn check_reader(sink: &File) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    // macOS reports nothing unless an event is asked for.
    let mut fds = [PollFd::new(sink, PollFlags::OUT)];
    let is_gone = poll(&mut fds, Some(&Timespec::default())).is_ok()
        && fds[0].revents().intersects(PollFlags::ERR | PollFlags::HUP);
    if is_gone { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
}

/// On Windows, even an empty write to a pipe fails if its reader has closed it.
#[cfg(not(unix))]
fn check_reader(mut sink: &File) -> io::Result<()> {
    sink.write(&[]).map(drop)
}

/// Enlarges a pipe that the command has filled, which saves a context switch for each chunk.
fn enlarge_pipe(_pipe: &PipeReader) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_pipe, 16 * CHUNK);
}

#[cfg(unix)]
fn more_to_read(source: &PipeReader, tree_gone: &PipeReader) -> io::Result<bool> {
    use rustix::event::{PollFd, PollFlags, poll};
    // `tree_gone` is polled first. If it is ready, all output was written before `source` is
    // polled.
    let mut fds = [PollFd::new(tree_gone, PollFlags::IN), PollFd::new(source, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
    Ok(!fds[1].revents().is_empty())
}

#[cfg(not(unix))]
fn more_to_read(_: &PipeReader, _: &PipeReader) -> io::Result<bool> {
    Ok(true)
}
