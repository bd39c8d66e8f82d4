//! Shows a long text through the user's pager.

use std::env;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use sandbox_kit::internal::was_writable;

/// Dropping it waits until the user has left the pager.
pub(super) struct Pager(Child);

impl Pager {
    /// Starts `$PAGER`, or else `less`. Returns `None` if there is none.
    pub(super) fn start() -> Option<Self> {
        // The pager runs unconfined, so it must not be one that a command has planted.
        let path = env::var_os("PATH").unwrap_or_default();
        let path: Vec<PathBuf> =
            env::split_paths(&path).filter(|it| it.is_absolute() && !was_writable(it)).collect();
        let pager = env::var("PAGER").unwrap_or("less".into());
        let program = pager.split_whitespace().next().filter(|it| *it != "cat")?;
        let found = path.iter().map(|directory| directory.join(program)).find(|it| it.is_file())?;
        if was_writable(&found) || program.contains('/') && !program.starts_with('/') {
            return None;
        }
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &pager]).env("PATH", env::join_paths(path).ok()?).stdin(Stdio::piped());
        // These are git's options for less: quit if the text fits, show colours, and do not clear the screen.
        command.env("LESS", env::var_os("LESS").unwrap_or("FRX".into())).spawn().ok().map(Self)
    }
}

impl Write for Pager {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Pager {
    fn drop(&mut self) {
        drop(self.0.wait());
    }
}
