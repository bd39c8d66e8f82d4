//! Makes a session's file calls with the protocol's methods, and gives their results as a local call's.

use std::ffi::OsString;
use std::fs::File;
use std::sync::Arc;

use sandbox_protocol::messages::{
    FileClose, FileKind, FileOpen, FileRead, FileWrite, FsList, FsMkdir, FsRemove, FsRename,
    FsStat, FsWrite, OpenMode, Removal, Request,
};
use sandbox_protocol::{Error as FarError, ErrorKind as Kind, OsText};

use super::command::{Command, Relay};
use super::input::{Input, Keyboard};
use super::{SESSION, Shared};
use crate::model::FileCall;
use crate::run::session::driver::{Running, Start};
use crate::run::session::file_records::{encode_dirent, encode_statx};
use crate::sys::descriptor::write_all;
use crate::sys::thread::{self, lock};
use crate::{Error, Report, Termination};

const READ_SIZE: u64 = 4 << 20;

pub(super) fn start(
    remote: &Arc<Shared>,
    call: &FileCall,
    [input, output]: [File; 2],
    start: Start<'_>,
) -> Result<Arc<dyn Running>, Error> {
    let command = Command::new(remote, start, None, None)?;
    lock(&remote.state).file_call = Some(start.observer.clone());
    let (remote, call, relay) = (remote.clone(), call.clone(), command.relay.clone());
    let work = move || {
        let caller = Caller { remote: &remote, relay: &relay };
        let errno = match caller.call(&call, input, output) {
            Ok(()) => Ok(0),
            Err(error) if error.kind() == Kind::Io => {
                Ok(error.errno().filter(|it| (1..=255).contains(it)).unwrap_or(libc::EIO))
            }
            Err(error) => Err(remote.connection.explain(&error)),
        };
        drop(remote);
        relay.end(errno.map(|it| {
            let mut report = Report::new(Termination::Exited);
            report.exit_code = Some(it);
            report
        }));
    };
    thread::spawn("sandbox-file", work)
        .map_err(|it| Error::setup("start a thread for the call", it))?;
    Ok(command)
}

struct Caller<'a> {
    remote: &'a Shared,
    relay: &'a Relay,
}

impl Caller<'_> {
    fn call(&self, call: &FileCall, input: File, output: File) -> Result<(), FarError> {
        let there = |path: &OsString| OsText::from(self.remote.paths.there(path));
        match call {
            FileCall::Read(path) => {
                self.with_file(there(path), OpenMode::Read, |name| self.read(name, &output))
            }
            FileCall::Write { path, appends } => {
                let mut input = Input::new(input, Keyboard::None).map_err(of_io)?;
                match (!appends).then(|| input.take_whole()).flatten() {
                    Some(data) => self.ask(&FsWrite::new(SESSION, there(path), data)).map(drop),
                    None => {
                        let mode = if *appends { OpenMode::Append } else { OpenMode::Write };
                        self.with_file(there(path), mode, |name| self.write(name, input))
                    }
                }
            }
            FileCall::Stat { path, follows } => {
                let info = self.ask(&FsStat::new(SESSION, there(path)).no_follow(!follows))?;
                let statx =
                    encode_statx(type_of(info.kind), info.mode, info.size, info.modified_ms);
                write_all(&output, &statx).map_err(of_io)
            }
            FileCall::List(path) => {
                let entries = self.ask(&FsList::new(SESSION, there(path)))?.entries;
                let records =
                    entries.iter().flat_map(|it| encode_dirent(&it.name.0, type_of(it.kind)));
                write_all(&output, &records.collect::<Vec<_>>()).map_err(of_io)
            }
            FileCall::CreateDirectories { paths, may_exist } => (paths.iter()).try_for_each(|it| {
                self.ask(&FsMkdir::new(SESSION, there(it)).parents(*may_exist)).map(drop)
            }),
            FileCall::Rename(from, to) => {
                self.ask(&FsRename::new(SESSION, there(from), there(to))).map(drop)
            }
            FileCall::Remove(paths) => paths.iter().try_for_each(|(path, is_dir)| {
                let what = if *is_dir { Removal::Directory } else { Removal::File };
                self.ask(&FsRemove::new(SESSION, there(path), what)).map(drop)
            }),
        }
    }

    fn ask<R: Request>(&self, request: &R) -> Result<R::Reply, FarError> {
        self.remote.connection.client().call(request)
    }

    /// A failed open fails the requests that follow it, so it is not waited for.
    fn with_file(
        &self,
        path: OsText,
        mode: OpenMode,
        work: impl FnOnce(&str) -> Result<(), FarError>,
    ) -> Result<(), FarError> {
        let (name, client) = (self.remote.new_name(), self.remote.connection.client());
        client.send(&FileOpen::new(SESSION, &name, path, mode))?;
        let (worked, closed) = (work(&name), client.send(&FileClose::new(&name)));
        worked?;
        if mode == OpenMode::Read { Ok(()) } else { closed?.wait().map(drop) }
    }

    fn read(&self, name: &str, output: &File) -> Result<(), FarError> {
        loop {
            let data = self.ask(&FileRead::new(name, READ_SIZE))?.data;
            write_all(output, &data).map_err(of_io)?;
            if (data.len() as u64) < READ_SIZE {
                return Ok(());
            }
        }
    }

    fn write(&self, name: &str, mut input: Input) -> Result<(), FarError> {
        let mut offset = 0;
        while let Some(piece) = input.next_piece(&self.relay.stopped).map_err(of_io)? {
            let length = piece.len() as u64;
            self.ask(&FileWrite::new(name, offset, piece))?;
            offset += length;
        }
        Ok(())
    }
}

fn of_io(error: std::io::Error) -> FarError {
    FarError::new(Kind::Io, error.to_string()).with_errno(error.raw_os_error())
}

/// Returns its `d_type`.
fn type_of(kind: FileKind) -> u8 {
    match kind {
        FileKind::Directory => libc::DT_DIR,
        FileKind::File => libc::DT_REG,
        FileKind::Symlink => libc::DT_LNK,
        _ => libc::DT_FIFO,
    }
}
