//! What the server needs from the operating system, beyond the standard library.

pub use platform::*;

#[cfg(unix)]
mod platform {
    use std::fs::File;
    use std::io::{self, PipeReader, PipeWriter};
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::process::parent_id;
    use std::time::Duration;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    /// Moves the connection off the standard streams, where a policy file named `/dev/stdin` would read it.
    pub fn take_standard_streams() -> io::Result<(File, File)> {
        let input = io::stdin().as_fd().try_clone_to_owned()?;
        let output = io::stdout().as_fd().try_clone_to_owned()?;
        let null = File::options().read(true).write(true).open("/dev/null")?;
        rustix::stdio::dup2_stdin(&null)?;
        rustix::stdio::dup2_stdout(&null)?;
        Ok((input.into(), output.into()))
    }

    /// A client may execute `/proc/self/fd/N`, and `ps` would then show only the number.
    pub fn name_process() {
        #[cfg(target_os = "linux")]
        drop(std::fs::write("/proc/self/comm", "sandbox-runner"));
    }

    pub fn pipe() -> io::Result<(PipeReader, File)> {
        io::pipe().map(|(reader, writer)| (reader, OwnedFd::from(writer).into()))
    }

    pub fn set_nonblocking(pipe: &PipeWriter) -> io::Result<()> {
        Ok(rustix::io::ioctl_fionbio(pipe, true)?)
    }

    pub fn broken_pipe() -> io::Error {
        rustix::io::Errno::PIPE.into()
    }

    pub fn wait_readable(pipe: &PipeReader, timeout: Duration) -> bool {
        wait(pipe, PollFlags::IN, Some(timeout))
    }

    pub fn wait_writable(pipe: &PipeWriter, timeout: Duration) {
        wait(pipe, PollFlags::OUT, Some(timeout));
    }

    /// Returns false only at the timeout.
    fn wait(fd: impl AsFd, event: PollFlags, timeout: Option<Duration>) -> bool {
        let timeout = timeout.and_then(|it| Timespec::try_from(it).ok());
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, event)], timeout.as_ref()))
            != Ok(0)
    }

    /// The process that started this one.
    #[derive(Clone, Copy)]
    pub struct Parent(u32);

    impl Parent {
        pub fn current() -> Self {
            Self(parent_id())
        }

        pub fn on_death(self, callback: impl FnOnce() + Send + 'static) -> io::Result<()> {
            let watch = move || {
                // If the parent is still the same afterwards, the pidfd is not that of a reused pid.
                #[cfg(target_os = "linux")]
                if let Some(pid) = rustix::process::getppid()
                    && let Ok(pidfd) =
                        rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())
                    && parent_id() == self.0
                {
                    wait(pidfd, PollFlags::IN, None);
                }
                while parent_id() == self.0 {
                    std::thread::sleep(Duration::from_secs(1));
                }
                callback();
            };
            std::thread::Builder::new().name("serve-parent".into()).spawn(watch).map(drop)
        }
    }
}

/// Here reads and writes simply block.
#[cfg(windows)]
mod platform {
    use std::fs::File;
    use std::io::{self, PipeReader, PipeWriter};
    use std::os::windows::io::{AsHandle, OwnedHandle};
    use std::time::Duration;

    pub fn take_standard_streams() -> io::Result<(File, File)> {
        let input = io::stdin().as_handle().try_clone_to_owned()?;
        Ok((input.into(), io::stdout().as_handle().try_clone_to_owned()?.into()))
    }

    pub fn pipe() -> io::Result<(PipeReader, File)> {
        io::pipe().map(|(reader, writer)| (reader, OwnedHandle::from(writer).into()))
    }

    pub fn set_nonblocking(_: &PipeWriter) -> io::Result<()> {
        Ok(())
    }

    pub fn broken_pipe() -> io::Error {
        io::ErrorKind::BrokenPipe.into()
    }

    pub fn wait_readable(_: &PipeReader, _: Duration) -> bool {
        true
    }

    pub fn wait_writable(_: &PipeWriter, _: Duration) {}

    #[derive(Clone, Copy)]
    pub struct Parent;

    impl Parent {
        pub fn current() -> Self {
            Self
        }

        /// Windows has no `fork`, so the end of the input is enough.
        pub fn on_death(self, _: impl FnOnce()) -> io::Result<()> {
            Ok(())
        }
    }
}
