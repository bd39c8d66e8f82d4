//! Mounts the init into a container, and accepts its connection.

#![deny(clippy::disallowed_methods)]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{AtFlags, Mode, OFlags, StatVfsMountFlags};
use sandbox_fs::{Dir, Permissions};
use sandbox_policy::printable;

use crate::backends::container::engine::Engine;
use crate::backends::container::lifecycle::Container;
use crate::backends::container::mount_sources::Bind;
use crate::backends::container::settings::Settings;
use crate::linux::init::{self, At, Init, Script, Tag};
use crate::{Error, ErrorKind};

const MOUNT_POINT: &str = "/.sandbox/start";
/// How long to wait for the init to connect before asking the engine whether it still runs.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const MAX_CHECKS: u32 = 120;

/// A directory with the init and a listening socket. Only the caller and the container can reach
/// it.
pub(super) struct InitSocket {
    directory: Dir,
    listener: UnixListener,
}

impl InitSocket {
    pub fn open(private: &Dir) -> Result<Self, Error> {
        if rustix::fs::fstatvfs(private)
            .is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::NOEXEC))
        {
            let message = format!(
                "the container's init cannot run from {}, which is mounted noexec; set TMPDIR to \
                 another directory",
                printable(private.path())
            );
            return Err(Error::new(ErrorKind::Setup, message));
        }
        let (directory, listener) = populate(private).map_err(|error| {
            Error::setup(format!("write in {}", printable(private.path())), error)
        })?;
        Ok(Self { directory, listener })
    }

    pub fn configure(&self, settings: &mut Settings, engine: &Engine) -> Result<(), Error> {
        settings.container.entrypoint = Some(vec![format!("{MOUNT_POINT}/init")]);
        settings.container.cmd = Some(vec![format!("{MOUNT_POINT}/socket")]);
        // Our init must be PID 1, whatever the engine's default is.
        settings.host.init = Some(false);
        settings.mount(
            engine,
            &Bind {
                source: self.directory.path().into(),
                target: MOUNT_POINT.into(),
                writable: false,
            },
        )
    }

    /// Starts the container and accepts one connection. The socket is unlinked before any command
    /// runs.
    pub fn start_and_accept(self, container: &Container, user: u32) -> Result<Init, Error> {
        let started = container.start().wait();
        started.map_err(|error| container.engine.failed("start the container", &error))?;
        let receive_error =
            |error| Error::setup("receive a message from the container's init", error);
        let socket = self.accept(container).map_err(receive_error)?;
        // The init exits when its socket closes.
        container.expect_stop();
        self.directory.remove_file("socket").map_err(receive_error)?;
        let peer = crate::sys::socket::peer_credentials(&socket).map_err(receive_error)?;
        if peer.uid() != user {
            return Err(Error::new(
                ErrorKind::Unavailable,
                format!(
                    "the engine runs the command as user {}, so its files would not belong to user \
                     {user}; use root's engine, or a rootless one of that user's own",
                    peer.uid()
                ),
            ));
        }
        Ok(Init::connected(socket, Some(peer.pid()).filter(|pid| *pid > 0)))
    }

    fn accept(&self, container: &Container) -> io::Result<UnixStream> {
        let pause = Timespec::try_from(CHECK_INTERVAL).map_err(io::Error::other)?;
        for _ in 0..MAX_CHECKS {
            if poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&pause)) == Ok(1) {
                return Ok(self.listener.accept()?.0);
            }
            let state = container.inspect().map_err(io::Error::other)?.state.unwrap_or_default();
            if state.running != Some(true) {
                return Err(io::Error::other(format!(
                    "it ended with status {}; the limits may be too low for it, or the engine's \
                     runtime may keep containers from the host's sockets",
                    state.exit_code.unwrap_or_default()
                )));
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

fn populate(private: &Dir) -> io::Result<(Dir, UnixListener)> {
    let directory = private.create_dir("init", 0o755)?;
    directory.create_file("init", Permissions::Exact(0o555))?.write_all(init::PROGRAM)?;
    // A socket's path is at most 107 bytes long, and TMPDIR may be longer.
    let fd = directory.as_fd().as_raw_fd();
    let listener = UnixListener::bind(format!("/proc/self/fd/{fd}/socket"))?;
    // This would follow a symlink, but no command can write in the directory.
    rustix::fs::chmodat(&directory, "socket", Mode::from_raw_mode(0o666), AtFlags::empty())?;
    Ok((directory, listener))
}

/// Makes the init open `path` and send back the file descriptor, because the caller may have no
/// access to the container's root.
pub(super) fn open_inside(init: &Init, path: &Path, flags: OFlags) -> Result<File, Error> {
    let mut script = Script::new();
    script.step(format!("open {} in the container", printable(path)));
    let opened = script.openat(At::path(path), flags);
    script.send(opened, Tag::Opened);
    script.close(opened);
    init.run(script)?;
    let opened = init.take(Tag::Opened).ok_or(io::ErrorKind::UnexpectedEof);
    opened
        .map(File::from)
        .map_err(|kind| Error::setup("receive a message from the container's init", kind))
}
