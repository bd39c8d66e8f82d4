//! The async methods of [`Session`] and [`SessionCommand`], for tokio.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{DirEntry, FileInfo, Grant, Log, Session, SessionCommand, SessionInfo};
use crate::command::asynchronous::{blocking, start};
use crate::command::start::{captured_stdio, inherited_stdio};
use crate::{AsyncChild, CancellationToken, Command, Error, Output, Report, Signal, Stdio};

/// How much of a stream passes between two threads at a time.
const CHUNK: usize = 1 << 20;

/// Defines each `NAME_async`, which calls `NAME` on a thread that may block. `ARG: TYPE => EXPRESSION` makes an
/// owned copy of an argument, and `$failed` converts the error of a thread that did not run.
macro_rules! async_methods {
    ($failed:expr; $($name:ident = $blocking:ident($($arg:ident: $type:ty => $owned:expr),*) -> $result:ty;)*) => {$(
        #[doc = concat!("The async form of [`", stringify!($blocking), "`](Self::", stringify!($blocking), ").")]
        pub async fn $name(&self, $($arg: $type),*) -> $result {
            let (session, $($arg,)*) = (self.clone(), $($owned,)*);
            blocking(move || session.$blocking($($arg),*)).await.map_err($failed)?
        }
    )*};
}

fn owned(path: impl AsRef<Path>) -> PathBuf {
    path.as_ref().into()
}

/// These methods need a tokio runtime. One whose future is dropped still takes effect. Dropping the last
/// clone of a session blocks for its clean-up, unless [`stop_async`](Self::stop_async) has done that.
#[allow(clippy::missing_errors_doc, reason = "each has the errors of its blocking form")]
impl Session {
    /// The async form of [`with`](Self::with).
    pub async fn with_async(
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self, Error> {
        let mut configured = Command::new("");
        configure(&mut configured);
        blocking(move || super::internal::start_session(configured)).await?
    }

    /// The async form of [`allow`](Self::allow).
    pub async fn allow_async(&self, grant: &Grant) -> Result<(), Error> {
        let (session, grant) = (self.clone(), grant.clone());
        blocking(move || session.allow(&grant)).await?
    }

    async_methods! { std::convert::identity;
        log_async = log(id: u64 => id, from: u64 => from, wait: Duration => wait) -> Result<Log, Error>;
        signal_async = signal(id: u64 => id, signal: Signal => signal) -> Result<(), Error>;
        terminate_async = terminate(id: u64 => id) -> Result<(), Error>;
        kill_async = kill(id: u64 => id) -> Result<(), Error>;
        info_async = info() -> Result<SessionInfo, Error>;
        stop_async = stop() -> Result<Vec<String>, Error>;
    }

    async_methods! { io::Error::other;
        read_async = read(path: impl AsRef<Path> => owned(path)) -> io::Result<Vec<u8>>;
        write_async = write(path: impl AsRef<Path> => owned(path), contents: impl Into<Vec<u8>> => contents.into()) -> io::Result<()>;
        metadata_async = metadata(path: impl AsRef<Path> => owned(path)) -> io::Result<FileInfo>;
        symlink_metadata_async = symlink_metadata(path: impl AsRef<Path> => owned(path)) -> io::Result<FileInfo>;
        read_dir_async = read_dir(path: impl AsRef<Path> => owned(path)) -> io::Result<Vec<DirEntry>>;
        create_dir_async = create_dir(path: impl AsRef<Path> => owned(path)) -> io::Result<()>;
        create_dir_all_async = create_dir_all(path: impl AsRef<Path> => owned(path)) -> io::Result<()>;
        rename_async = rename(from: impl AsRef<Path> => owned(from), to: impl AsRef<Path> => owned(to)) -> io::Result<()>;
        remove_file_async = remove_file(path: impl AsRef<Path> => owned(path)) -> io::Result<()>;
        remove_dir_async = remove_dir(path: impl AsRef<Path> => owned(path)) -> io::Result<()>;
        remove_dir_all_async = remove_dir_all(path: impl AsRef<Path> => owned(path)) -> io::Result<()>;
    }

    /// Streams a file of any size to `output`.
    pub async fn read_into_async(
        &self,
        path: impl AsRef<Path>,
        mut output: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let (session, path) = (self.clone(), owned(path));
        let (mut file, mut chunk) = (in_thread(move || session.open(path)).await?, Vec::new());
        loop {
            chunk.clear();
            let read = move || {
                file.by_ref().take(CHUNK as u64).read_to_end(&mut chunk).map(|_| (file, chunk))
            };
            (file, chunk) = in_thread(read).await?;
            if chunk.is_empty() {
                return output.flush().await;
            }
            output.write_all(&chunk).await?;
        }
    }

    /// Creates or replaces a file with all that `input` yields.
    pub async fn write_from_async(
        &self,
        path: impl AsRef<Path>,
        mut input: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let (session, path) = (self.clone(), owned(path));
        let (mut file, mut chunk) =
            (in_thread(move || session.create(path)).await?, Vec::with_capacity(CHUNK));
        while input.read_buf(&mut chunk).await? > 0 {
            (file, chunk) =
                in_thread(move || file.write_all(&chunk).map(|()| (file, chunk))).await?;
            chunk.clear();
        }
        in_thread(move || file.finish()).await
    }
}

async fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    blocking(work).await.map_err(io::Error::other)?
}

/// Dropping one of these futures kills the command's process tree, and no other.
#[allow(clippy::missing_errors_doc, reason = "each has the errors of its blocking form")]
impl SessionCommand {
    /// See [`Command::cancel_on`].
    pub fn cancel_on(&mut self, token: CancellationToken) -> &mut Self {
        self.cancellation = Some(token);
        self
    }

    /// The async form of [`spawn`](Self::spawn).
    pub async fn spawn_async(&self) -> Result<AsyncChild, Error> {
        self.start(inherited_stdio()).await
    }

    /// The async form of [`status`](Self::status).
    pub async fn status_async(&self) -> Result<Report, Error> {
        Ok(self.start(inherited_stdio()).await?.wait_with_output().await.report)
    }

    /// The async form of [`output`](Self::output).
    pub async fn output_async(&self) -> Result<Output, Error> {
        Ok(self.start(captured_stdio()).await?.wait_with_output().await)
    }

    /// The async form of [`detach`](Self::detach).
    pub async fn detach_async(&self) -> Result<u64, Error> {
        let command = self.clone();
        blocking(move || command.detach()).await?
    }

    async fn start(&self, defaults: [Stdio; 3]) -> Result<AsyncChild, Error> {
        let (session, request) = (self.session.clone(), self.request(defaults));
        start(self.cancellation.clone(), move || session.spawn(&request)).await
    }
}
