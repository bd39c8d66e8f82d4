//! A blocking client.

mod process;
mod router;

use std::fmt;
use std::io::{Read, Write};
use std::marker::PhantomData;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::framing::{self, Id};
use crate::messages::{Event, Initialize, ProcessStart, Request, Started};
use crate::{DEFAULT_WINDOW, Error, ErrorKind, VERSION};
pub use process::{Output, Process};
use router::Router;

/// How long a server has to answer `initialize`.
const GREETING_TIMEOUT: Duration = Duration::from_secs(60);

/// A connection to a server. Any number of threads can use it at once, and clones refer to the same one.
///
/// Dropping the last clone and the last [`Process`] drops the writer, at which the server ends all that
/// it has started. Once the connection is lost, every call fails with [`ErrorKind::Disconnected`].
#[derive(Clone)]
pub struct Client {
    writer: Arc<Mutex<dyn Write + Send>>,
    router: Arc<Router>,
    methods: Arc<[String]>,
}

/// A request that has been sent.
#[derive(Debug)]
pub struct Pending<T> {
    reply: Receiver<Result<String, Error>>,
    router: Arc<Router>,
    result: PhantomData<fn() -> T>,
}

impl Client {
    /// Starts a thread that reads the server's output, and agrees on a version.
    ///
    /// # Errors
    /// The other side does not speak this protocol, or does not answer within a minute.
    pub fn connect(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
    ) -> Result<Self, Error> {
        Self::connect_with(reader, writer, &Initialize::new([VERSION]))
    }

    /// Like [`connect`](Self::connect), with these parameters. The caller sends the pings that a
    /// `silence_timeout_ms` calls for.
    ///
    /// # Errors
    /// As for [`connect`](Self::connect).
    pub fn connect_with(
        reader: impl Read + Send + 'static,
        writer: impl Write + Send + 'static,
        greeting: &Initialize,
    ) -> Result<Self, Error> {
        let (writer, router) = (Arc::new(Mutex::new(writer)), Router::start(reader)?);
        let client = Self { writer, router, methods: Arc::default() };
        let answer = client.send(greeting)?.wait_timeout(GREETING_TIMEOUT);
        let answer =
            answer.ok_or_else(|| client.router.fail("the server did not answer in a minute"))??;
        if answer.version != VERSION {
            let message = format!("the server chose version {}, not {VERSION}", answer.version);
            return Err(Error::new(ErrorKind::UnsupportedVersion, message));
        }
        Ok(Self { methods: answer.methods.into(), ..client })
    }

    /// Returns whether the server has this method. An older one may lack it.
    pub fn supports<R: Request>(&self) -> bool {
        self.methods.iter().any(|method| method == R::NAME)
    }

    /// Calls `callback` with each denial and notice that is about no process. It runs on the thread that
    /// reads, so it must not wait for the server.
    pub fn on_event(&self, callback: impl Fn(Event) + Send + Sync + 'static) {
        self.router.on_event(Arc::new(callback));
    }

    /// Sends a request and waits for its result. For a [`ProcessStart`], use [`start`](Self::start).
    ///
    /// # Errors
    /// The request failed, or the connection is lost.
    pub fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.send(request)?.wait()
    }

    /// Sends a request without waiting for its result.
    ///
    /// # Errors
    /// It is too long, or the connection is lost.
    pub fn send<R: Request>(&self, request: &R) -> Result<Pending<R::Reply>, Error> {
        let (id, reply) = self.router.expect_reply()?;
        self.write(Some(&Id::Number(id)), request).inspect_err(|_| self.router.forget_reply(id))?;
        Ok(Pending { reply, router: self.router.clone(), result: PhantomData })
    }

    /// Starts a command.
    ///
    /// # Errors
    /// It did not start, or the connection is lost.
    pub fn start(&self, request: &ProcessStart) -> Result<Process, Error> {
        self.start_with(request, Pending::wait)
    }

    /// Like [`start`](Self::start), and leaves the wait for the server's answer to `wait`, which can have a
    /// deadline. The command may still start after `wait` has given up, so end the connection then.
    ///
    /// # Errors
    /// As for [`start`](Self::start), or the error of `wait`.
    pub fn start_with(
        &self,
        request: &ProcessStart,
        wait: impl FnOnce(Pending<Started>) -> Result<Started, Error>,
    ) -> Result<Process, Error> {
        let (name, window) = (&request.process, request.window.unwrap_or(DEFAULT_WINDOW));
        let inbox = self.router.expect_events(name, window)?;
        let started = self.send(request).and_then(wait);
        let started = started.inspect_err(|_| self.router.forget_events(name))?;
        Ok(Process::new(self.clone(), name, inbox, started.command_id))
    }

    fn write(&self, id: Option<&Id>, request: &impl Request) -> Result<(), Error> {
        let line = framing::encode_call(id, request)?;
        let mut writer = lock(&self.writer);
        let written = writer.write_all(&line).and_then(|()| writer.flush());
        written.map_err(|error| self.router.fail(format!("cannot write to the server: {error}")))
    }
}

impl<T: DeserializeOwned> Pending<T> {
    /// Waits for the result.
    ///
    /// # Errors
    /// The request failed, or the connection is lost.
    pub fn wait(self) -> Result<T, Error> {
        self.parse(self.reply.recv().ok())
    }

    /// Returns the outcome if it comes within `timeout`. It is returned only once.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<T, Error>> {
        match self.reply.recv_timeout(timeout) {
            Err(RecvTimeoutError::Timeout) => None,
            reply => Some(self.parse(reply.ok())),
        }
    }

    fn parse(&self, reply: Option<Result<String, Error>>) -> Result<T, Error> {
        let json = reply.ok_or_else(|| self.router.why_ended())??;
        framing::parse_params(&json)
            .map_err(|error| self.router.fail(format!("the server sent a bad result: {error}")))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
