//! Relays the command's standard streams over the engine's attach connection.

use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bollard::Docker;
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::query_parameters::{AttachContainerOptions, ResizeContainerTTYOptions};
use futures_util::StreamExt;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::termios::{OptionalActions, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::Launch;
use crate::backends::container::engine::ApiResult;
use crate::backends::container::lifecycle::{self, Container};
use crate::sys::thread::{self, lock};

const RESIZE_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// By default an engine detaches at Ctrl-P Ctrl-Q, even in the middle of piped data.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-],d,e,t,a,c,h";
const SIGPIPE: i64 = 13;

pub(super) struct Streams {
    input: Option<File>,
    outputs: [File; 2],
    /// The run's PTY, if the container is to have a terminal of its own behind it.
    terminal: Option<File>,
}

/// The state shared by the relay threads. They exit once the run has a status.
pub(super) struct Relay {
    /// The first thread that learns how the run ended takes this.
    status_sender: Mutex<Option<(Sender<ApiResult<i64>>, PipeWriter)>>,
    /// This pipe reports a hang-up when `status_sender` is taken.
    finished: PipeReader,
}

impl Relay {
    /// Ends the run with this status, unless it has already ended. Undelivered output is dropped.
    pub fn abort(&self, status: i64) {
        self.end(Ok(status));
    }

    fn end(&self, status: ApiResult<i64>) {
        if let Some((status_sender, _)) = lock(&self.status_sender).take() {
            drop(status_sender.send(status));
        }
    }

    pub fn is_finished(&self) -> bool {
        lock(&self.status_sender).is_none()
    }

    /// Polls a file that is shared with the caller, and so cannot be made non-blocking. Returns
    /// false once the run has ended.
    fn wait_until_ready(&self, file: &File, flags: PollFlags) -> bool {
        let mut fds = [PollFd::new(file, flags), PollFd::new(&self.finished, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, None)).is_ok() && fds[1].revents().is_empty()
    }

    fn read_into(&self, input: &File, chunks: &mpsc::Sender<Vec<u8>>) {
        let mut buffer = vec![0; 32 << 10];
        while self.wait_until_ready(input, PollFlags::IN) {
            match rustix::io::read(input, &mut buffer[..]) {
                Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(read @ 1..) if chunks.blocking_send(buffer[..read].to_vec()).is_ok() => {}
                _ => return,
            }
        }
    }

    fn write(&self, mut output: &File, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(libc::PIPE_BUF) {
            // A writable pipe accepts `PIPE_BUF` bytes without blocking.
            if self.wait_until_ready(output, PollFlags::OUT) {
                output.write_all(chunk)?;
            }
        }
        Ok(())
    }
}

impl Streams {
    pub fn new(launch: &Launch<'_>) -> io::Result<Self> {
        let [input, output, errors] = launch.streams;
        let terminal = launch.terminal.filter(|it| !it.on_demand && input.is_terminal());
        let terminal = terminal.map(|it| it.device.try_clone()).transpose()?;
        if let Some(terminal) = &terminal {
            // The container's terminal does the echo and line editing, so this one is put in raw
            // mode.
            let mut modes = tcgetattr(terminal)?;
            modes.make_raw();
            tcsetattr(terminal, OptionalActions::Now, &modes)?;
        }
        // In a pipeline the terminal's input may be meant for a pager, and the engine cannot report
        // when the command reads.
        let has_input = terminal.is_some() || !input.is_terminal();
        let input = has_input.then(|| input.try_clone()).transpose()?;
        Ok(Self { input, outputs: [output.try_clone()?, errors.try_clone()?], terminal })
    }

    /// Returns the rows and columns, if the container is to have a terminal.
    pub fn terminal_size(&self) -> Option<Vec<usize>> {
        let size = tcgetwinsize(self.terminal.as_ref()?);
        Some(size.map_or(vec![0, 0], |size| vec![size.ws_row.into(), size.ws_col.into()]))
    }

    /// Returns once no output can be missed. `status_sender` gets the status after the last output.
    pub fn attach(
        self,
        container: &Container,
        status_sender: Sender<ApiResult<i64>>,
    ) -> ApiResult<Arc<Relay>> {
        let (finished, hang_up) = io::pipe()?;
        let relay =
            Arc::new(Relay { status_sender: Mutex::new(Some((status_sender, hang_up))), finished });
        let (name, shared, (attaching, attached)) =
            (container.name.clone(), relay.clone(), channel());
        let pending = container.engine.begin(move |api| async move {
            let options = AttachContainerOptions {
                detach_keys: Some(DETACH_KEYS.into()),
                stream: true,
                stdin: true,
                stdout: true,
                stderr: true,
                logs: false,
            };
            let connection = api.attach_container(&name, Some(options)).await?;
            let _ = attaching.send(());
            let relayed = self.relay_streams(connection, &api, &name, &shared).await;
            shared.end(match relayed {
                Ok(()) if !shared.is_finished() => lifecycle::wait_until_stopped(&api, &name).await,
                other => other.map(|()| 0),
            });
            Ok(())
        });
        match attached.recv() {
            Ok(()) => Ok(relay),
            Err(_) => pending.wait().map(|()| relay),
        }
    }

    async fn relay_streams(
        self,
        connection: AttachContainerResults,
        api: &Docker,
        name: &str,
        relay: &Arc<Relay>,
    ) -> ApiResult<()> {
        let AttachContainerResults { mut output, mut input } = connection;
        let (reading, mut chunks) = mpsc::channel::<Vec<u8>>(2);
        let (reader, file) = (relay.clone(), self.input);
        thread::spawn("sandbox-input", move || file.map(|file| reader.read_into(&file, &reading)))?;
        tokio::spawn(async move {
            while let Some(chunk) = chunks.recv().await {
                input.write_all(&chunk).await?;
            }
            input.shutdown().await
        });
        if let Some(terminal) = self.terminal {
            tokio::spawn(follow_size(terminal, api.clone(), name.to_owned()));
        }
        let outputs = Arc::new(self.outputs);
        while !relay.is_finished() {
            let (index, bytes) = match output.next().await {
                Some(Ok(LogOutput::StdErr { message })) => (1, message),
                Some(Ok(other)) => (0, other.into_bytes()),
                // An engine resets a connection whose input the command left unread.
                Some(Err(_)) | None => break,
            };
            let (writer, outputs) = (relay.clone(), outputs.clone());
            let written =
                tokio::task::spawn_blocking(move || writer.write(&outputs[index], &bytes));
            if written.await.map_err(io::Error::other)?.is_err() {
                // The run ends as if the command had written to the closed pipe itself.
                relay.abort(128 + SIGPIPE);
            }
        }
        Ok(())
    }
}

/// Polls the PTY's window size, because the PTY has no session here to receive `SIGWINCH`.
async fn follow_size(terminal: File, api: Docker, name: String) {
    let mut known = None;
    while let Ok(size) = tcgetwinsize(&terminal) {
        let (h, w) = (size.ws_row.into(), size.ws_col.into());
        // Resizing fails until the container has started.
        if known != Some((h, w))
            && api.resize_container_tty(&name, ResizeContainerTTYOptions { h, w }).await.is_ok()
        {
            known = Some((h, w));
        }
        tokio::time::sleep(if known.is_some() {
            RESIZE_POLL_INTERVAL
        } else {
            RESIZE_POLL_INTERVAL / 10
        })
        .await;
    }
}
