//! Carries a command's streams over the engine's connection.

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
use crate::backends::container::engine::Answer;
use crate::backends::container::lifecycle::{self, Container};
use crate::sys::thread::{self, lock};

const BETWEEN_RESIZES: Duration = Duration::from_millis(200);
/// Unless told otherwise, an engine hangs up at Ctrl-P Ctrl-Q, also in the middle of piped data.
const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-],ctrl-^,ctrl-_,ctrl-],d,e,t,a,c,h";
const SIGPIPE: i64 = 13;

pub(super) struct Streams {
    input: Option<File>,
    outputs: [File; 2],
    /// The private terminal, if the container is to have one of its own behind it.
    terminal: Option<File>,
}

/// The threads that carry the streams. They end when this gives up.
pub(super) struct Relay {
    /// Taken by whoever first knows how the run ended.
    ending: Mutex<Option<(Sender<Answer<i64>>, PipeWriter)>>,
    /// Hangs up then.
    over: PipeReader,
}

impl Relay {
    /// Ends the run with this status, unless it has ended. Output on its way is dropped.
    pub fn give_up(&self, status: i64) {
        self.end(Ok(status));
    }

    fn end(&self, status: Answer<i64>) {
        if let Some((ending, _)) = lock(&self.ending).take() {
            drop(ending.send(status));
        }
    }

    pub fn is_over(&self) -> bool {
        lock(&self.ending).is_none()
    }

    /// Waits for a file that the caller shares, and so cannot be made non-blocking. False once it is over.
    fn ready(&self, file: &File, flags: PollFlags) -> bool {
        let mut fds = [PollFd::new(file, flags), PollFd::new(&self.over, PollFlags::IN)];
        retry_on_intr(|| poll(&mut fds, None)).is_ok() && fds[1].revents().is_empty()
    }

    fn read_into(&self, input: &File, chunks: &mpsc::Sender<Vec<u8>>) {
        let mut buffer = vec![0; 32 << 10];
        while self.ready(input, PollFlags::IN) {
            match rustix::io::read(input, &mut buffer[..]) {
                Err(Errno::INTR | Errno::AGAIN) => {}
                Ok(read @ 1..) if chunks.blocking_send(buffer[..read].to_vec()).is_ok() => {}
                _ => return,
            }
        }
    }

    fn write(&self, mut output: &File, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(libc::PIPE_BUF) {
            // A pipe that has room takes that much without blocking.
            if self.ready(output, PollFlags::OUT) {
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
            // The container's terminal echoes and edits. This one only passes keys on.
            let mut modes = tcgetattr(terminal)?;
            modes.make_raw();
            tcsetattr(terminal, OptionalActions::Now, &modes)?;
        }
        // In a pipeline the keys may be a pager's, and the engine cannot say when the command wants them.
        let has_input = terminal.is_some() || !input.is_terminal();
        let input = has_input.then(|| input.try_clone()).transpose()?;
        Ok(Self { input, outputs: [output.try_clone()?, errors.try_clone()?], terminal })
    }

    /// Rows and columns, if the container is to have a terminal.
    pub fn terminal_size(&self) -> Option<Vec<usize>> {
        let size = tcgetwinsize(self.terminal.as_ref()?);
        Some(size.map_or(vec![0, 0], |size| vec![size.ws_row.into(), size.ws_col.into()]))
    }

    /// Returns once no output can be missed. `ending` hears the status after the last of it.
    pub fn attach(self, container: &Container, ending: Sender<Answer<i64>>) -> Answer<Arc<Relay>> {
        let (over, hang_up) = io::pipe()?;
        let relay = Arc::new(Relay { ending: Mutex::new(Some((ending, hang_up))), over });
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
            let carried = self.carry(connection, &api, &name, &shared).await;
            shared.end(match carried {
                Ok(()) if !shared.is_over() => lifecycle::stopped(&api, &name).await,
                other => other.map(|()| 0),
            });
            Ok(())
        });
        match attached.recv() {
            Ok(()) => Ok(relay),
            Err(_) => pending.wait().map(|()| relay),
        }
    }

    async fn carry(
        self,
        connection: AttachContainerResults,
        api: &Docker,
        name: &str,
        relay: &Arc<Relay>,
    ) -> Answer<()> {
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
        while !relay.is_over() {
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
                // As if the command had written to that closed pipe itself.
                relay.give_up(128 + SIGPIPE);
            }
        }
        Ok(())
    }
}

/// The private terminal has no session here to be signalled, so its size is looked at.
async fn follow_size(terminal: File, api: Docker, name: String) {
    let mut known = None;
    while let Ok(size) = tcgetwinsize(&terminal) {
        let (h, w) = (size.ws_row.into(), size.ws_col.into());
        // It fails until the container has started.
        if known != Some((h, w))
            && api.resize_container_tty(&name, ResizeContainerTTYOptions { h, w }).await.is_ok()
        {
            known = Some((h, w));
        }
        tokio::time::sleep(if known.is_some() { BETWEEN_RESIZES } else { BETWEEN_RESIZES / 10 })
            .await;
    }
}
