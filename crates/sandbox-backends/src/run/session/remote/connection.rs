//! One connection to a `serve`: its handshake, its calls, its loss and its end.

use std::process::{Child, ExitStatus};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use sandbox_policy::Effective;
use sandbox_policy::internal::format_duration;
use sandbox_protocol::messages::{Initialize, MirrorOpen, Request};
use sandbox_protocol::{Client, ErrorKind as Kind, Pending, VERSION};
use serde::de::DeserializeOwned;

use super::diagnosis::{self, Evidence};
use super::pipes::{self, Monitor, Writer};
use super::untrusted::escaped;
use crate::contract::transport::{self, Explanation, FarSide, Loss};
use crate::sys::signals;
use crate::sys::thread::lock;
use crate::{Error, ErrorKind};

/// How long a transport has to exit once its input is closed.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// If the policy has a timeout, a reply may take this many silence timeouts, since it may need a long scan.
const REPLY_TIMEOUT_FACTOR: u32 = 4;
const INTERRUPTION_CHECK: Duration = Duration::from_millis(100);

pub(super) struct Connection {
    client: Client,
    channel: Channel,
    /// How long a far side that sends only heartbeats is waited for, under a timeout.
    reply_timeout: Duration,
    has_timeout: bool,
    /// Only in a run does a terminating signal cut the connection, since a session's other commands share it.
    is_run: bool,
}

/// Dropping it ends the transport, and then frees the far side.
struct Channel {
    name: String,
    monitor: Arc<Monitor>,
    writer: Writer,
    held: Mutex<Option<(Process, Box<dyn FarSide>)>>,
    loss: OnceLock<Explanation>,
}

/// Dropping it kills the transport's process group, unless the transport has exited.
struct Process(Child);

impl Connection {
    pub fn open(
        opened: transport::Connection,
        policy: &Effective,
        is_run: bool,
    ) -> Result<Self, Error> {
        let mut held = (Process(opened.process), opened.far_side);
        let timeout = transport::silence_timeout()?;
        let (reader, writer, monitor) = pipes::take(&mut held.0.0, timeout)
            .map_err(|it| Error::setup("use the transport", it))?;
        let held = Mutex::new(Some(held));
        let channel = Channel {
            name: opened.name,
            monitor,
            writer: writer.clone(),
            held,
            loss: OnceLock::new(),
        };
        let greeting = Initialize::new([VERSION]).silence_timeout_ms(timeout.as_millis() as u64);
        let client = match Client::connect_with(reader, writer, &greeting) {
            Ok(client) if client.supports::<MirrorOpen>() => client,
            Err(error) if error.kind() != Kind::UnsupportedVersion => {
                return Err(channel.lost(&error.to_string()).error);
            }
            _ => return Err(diagnosis::other_release(&channel.name)),
        };
        channel.monitor.is_connected.store(true, Relaxed);
        Ok(Self {
            client,
            channel,
            reply_timeout: timeout * REPLY_TIMEOUT_FACTOR,
            has_timeout: policy.timeout().is_some(),
            is_run,
        })
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub fn name(&self) -> &str {
        &self.channel.name
    }

    pub fn is_lost(&self) -> bool {
        self.channel.loss.get().is_some()
    }

    pub fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.wait(self.send(request)?)
    }

    pub fn send<R: Request>(&self, request: &R) -> Result<Pending<R::Reply>, Error> {
        self.client.send(request).map_err(|error| self.explain(&error).error)
    }

    pub fn wait<T: DeserializeOwned>(&self, pending: Pending<T>) -> Result<T, Error> {
        self.wait_for(&pending, self.has_timeout).map_err(|error| self.explain(&error).error)
    }

    /// Cuts the connection if the answer is late, and either it `is_timed` or a terminating signal has come.
    pub fn wait_for<T: DeserializeOwned>(
        &self,
        pending: &Pending<T>,
        is_timed: bool,
    ) -> Result<T, sandbox_protocol::Error> {
        let (began, interruptions) = (Instant::now(), signals::interruptions());
        loop {
            if let Some(outcome) = pending.wait_timeout(INTERRUPTION_CHECK) {
                return outcome;
            } else if is_timed && began.elapsed() > self.reply_timeout {
                self.cut(format!("it has not answered in {}", format_duration(self.reply_timeout)));
            } else if self.is_run
                && signals::interruptions() != interruptions
                && began.elapsed() > EXIT_GRACE
            {
                self.cut("a signal came while it had not answered");
            }
        }
    }

    /// Gives up on the far side, which then ends all that it runs.
    pub fn cut(&self, why: impl Into<String>) {
        self.channel.monitor.cut(why);
        self.channel.writer.close();
    }

    /// Cuts the connection to a far side that has sent what no runner would.
    pub fn broken(&self, fault: impl std::fmt::Display) -> Error {
        self.cut(format!("it broke the protocol: {fault}"));
        self.channel.lost("").error
    }

    /// Turns a failed request into this crate's error.
    pub fn explain(&self, error: &sandbox_protocol::Error) -> Explanation {
        let kind = match error.kind() {
            Kind::Disconnected => return self.channel.lost(&error.to_string()),
            Kind::InvalidArgument => ErrorKind::InvalidArgument,
            Kind::InvalidPolicy => ErrorKind::InvalidPolicy,
            Kind::Unavailable => ErrorKind::Unavailable,
            Kind::Unenforceable => ErrorKind::Unenforceable,
            Kind::NotFound => ErrorKind::NotFound,
            Kind::NotExecutable => ErrorKind::NotExecutable,
            Kind::SessionEnded | Kind::UnknownName => ErrorKind::SessionEnded,
            _ => ErrorKind::Setup,
        };
        let message = format!("over {}: {}", self.name(), escaped(&error.to_string()));
        Explanation { error: Error::new(kind, message), termination: None }
    }

    /// Ends the connection. Later calls fail with `why`, unless it was lost before.
    pub fn close(&self, why: Error) {
        drop(self.channel.loss.set(Explanation { error: why, termination: None }));
        self.channel.close();
    }
}

impl Channel {
    /// Ends the transport, and says why the connection is gone. `symptom` is how the client noticed.
    fn lost(&self, symptom: &str) -> Explanation {
        let explain = || {
            self.writer.close();
            let (was_cut, mut held) =
                (self.monitor.cut_because.get().cloned(), lock(&self.held).take());
            let grace = if was_cut.is_some() { EXIT_GRACE / 10 } else { EXIT_GRACE };
            let status = held.as_mut().and_then(|(process, _)| process.wait(grace));
            self.monitor.cut(symptom);
            let stderr = String::from_utf8_lossy(&self.monitor.stderr()).into_owned();
            let stdout = lock(&self.monitor.stdout_start).clone();
            let loss = Loss {
                was_connected: self.monitor.is_connected.load(Relaxed),
                status,
                stderr: &stderr,
            };
            let far_side = held.map(|(_, far_side)| far_side);
            far_side.and_then(|it| it.explain_loss(&loss)).unwrap_or_else(|| {
                let symptom = was_cut.as_deref().unwrap_or(symptom);
                let evidence = Evidence { name: &self.name, symptom, stdout: &stdout, loss };
                Explanation { error: evidence.error(), termination: None }
            })
        };
        self.loss.get_or_init(explain).clone()
    }

    fn close(&self) {
        self.writer.close();
        let mut held = lock(&self.held).take();
        held.iter_mut().for_each(|(process, _)| _ = process.wait(EXIT_GRACE));
        self.monitor.cut("it has been closed");
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        self.close();
    }
}

impl Process {
    fn wait(&mut self, timeout: Duration) -> Option<ExitStatus> {
        let began = Instant::now();
        loop {
            match self.0.try_wait() {
                Ok(None) if began.elapsed() < timeout => {
                    std::thread::sleep((began.elapsed() / 16).max(Duration::from_micros(500)));
                }
                waited => return waited.ok().flatten(),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Only a process that has not been reaped is sure to keep its id.
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            drop(self.0.kill().and_then(|()| self.0.wait()));
        }
    }
}
