//! A session's file calls. A confined process makes each, so the kernel judges it as it would a
//! command.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::file_records::{kind_of, parse_dirents, parse_statx};
use super::request::Work;
use super::{Session, SessionRequest};
use crate::model::FileCall;
use crate::{Child, Error, ErrorKind, Report, Stdio};

/// The most that one call returns in memory.
const MAX_IN_MEMORY: u64 = 1 << 30;
/// The most paths that one process removes.
const REMOVALS_PER_CALL: usize = 256;

/// What a name in a directory refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symlink.
    Symlink,
    /// A device, a FIFO or a socket.
    Other,
}

/// The metadata of a file, as a command sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileInfo {
    /// Its type.
    pub kind: FileKind,
    /// Its size in bytes.
    pub size: u64,
    /// Its permission bits.
    pub mode: u32,
    /// When its contents last changed.
    pub modified: SystemTime,
}

/// A name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DirEntry {
    /// The name.
    pub name: OsString,
    /// Its type. A symlink is not followed.
    pub kind: FileKind,
}

/// Streams a file out of a session. If the file is cut short, the last read fails.
#[derive(Debug)]
pub struct FileReader {
    // This is dropped first, so that the process is not left waiting for a reader.
    pipe: BufReader<PipeReader>,
    child: Child,
}

/// Streams a file into a session. Only [`finish`](Self::finish) says that all of it has arrived.
#[derive(Debug)]
pub struct FileWriter(Child);

#[allow(missing_docs, clippy::missing_errors_doc, reason = "`sandbox-kit` documents these")]
impl Session {
    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.read_all(FileCall::Read(path.into()))
    }

    pub fn open(&self, path: &Path) -> io::Result<FileReader> {
        self.stream(FileCall::Read(path.into()))
    }

    /// Gives the process that reads the file this stream for its output.
    pub fn read_to(&self, path: &Path, output: Stdio) -> io::Result<()> {
        self.call(FileCall::Read(path.into()), Stdio::null(), output).map(drop)
    }

    /// Gives the process that writes the file this stream for its input.
    pub fn write_from(&self, path: &Path, input: Stdio, appends: bool) -> io::Result<()> {
        self.call(FileCall::Write { path: path.into(), appends }, input, Stdio::null()).map(drop)
    }

    pub fn create(&self, path: &Path, appends: bool) -> io::Result<FileWriter> {
        // The stream's own process would report a denial only at the end.
        self.write_from(path, Stdio::null(), appends)?;
        let call = FileCall::Write { path: path.into(), appends: true };
        let request = self.file_request(call, Stdio::piped(), Stdio::null())?;
        self.spawn(&request).map(FileWriter).map_err(io_error)
    }

    pub fn stat(&self, path: &Path, follows: bool) -> io::Result<FileInfo> {
        let call = FileCall::Stat { path: path.into(), follows };
        parse_statx(&self.call(call, Stdio::null(), Stdio::capture())?).ok_or_else(malformed)
    }

    pub fn read_dir(&self, path: &Path) -> io::Result<Vec<DirEntry>> {
        let records = self.read_all(FileCall::List(path.into()))?;
        let mut entries = Vec::new();
        for (name, kind) in parse_dirents(&records).ok_or_else(malformed)? {
            let kind = match kind {
                // Some filesystems do not say.
                0 => self.stat(&path.join(&name), false).map_or(FileKind::Other, |it| it.kind),
                kind => kind_of(kind.into()),
            };
            entries.push(DirEntry { name, kind });
        }
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(entries)
    }

    pub fn create_dir(&self, path: &Path, with_parents: bool) -> io::Result<()> {
        let create =
            |paths, may_exist| self.change(FileCall::CreateDirectories { paths, may_exist });
        let created = match create(vec![path.into()], false) {
            Err(error) if with_parents && error.kind() == io::ErrorKind::NotFound => {
                let is_missing =
                    |it: &&Path| it.file_name().is_some() && self.stat(it, true).is_err();
                let mut missing: Vec<_> =
                    path.ancestors().take_while(is_missing).map(Into::into).collect();
                missing.reverse();
                create(missing, true).and_then(|()| self.stat(path, true).map(drop))
            }
            created => created,
        };
        let exists = || self.stat(path, true).is_ok_and(|it| it.kind == FileKind::Directory);
        created.or_else(|error| if with_parents && exists() { Ok(()) } else { Err(error) })
    }

    pub fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change(FileCall::Rename(from.into(), to.into()))
    }

    pub fn remove(&self, path: &Path, is_dir: bool) -> io::Result<()> {
        self.change(FileCall::Remove(vec![(path.into(), is_dir)]))
    }

    pub fn remove_tree(&self, top: &Path) -> io::Result<()> {
        // With a trailing slash, a symlink would be followed.
        let top: PathBuf = top.components().collect();
        if top.file_name().is_none() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "name the directory to remove",
            ));
        }
        let mut all =
            vec![(OsString::from(&top), self.stat(&top, false)?.kind == FileKind::Directory)];
        let mut next = 0;
        while let Some((path, is_dir)) = all.get(next).map(|it| (PathBuf::from(&it.0), it.1)) {
            for entry in if is_dir { self.read_dir(&path)? } else { Vec::new() } {
                all.push((path.join(entry.name).into(), entry.kind == FileKind::Directory));
            }
            next += 1;
        }
        all.reverse();
        all.chunks(REMOVALS_PER_CALL).try_for_each(|it| self.change(FileCall::Remove(it.into())))
    }

    fn change(&self, call: FileCall) -> io::Result<()> {
        self.call(call, Stdio::null(), Stdio::null()).map(drop)
    }

    fn call(&self, call: FileCall, input: Stdio, output: Stdio) -> io::Result<Vec<u8>> {
        let output = self.run(&self.file_request(call, input, output)?).map_err(io_error)?;
        outcome(output.report).map(|()| output.stdout)
    }

    fn read_all(&self, call: FileCall) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.stream(call)?.take(MAX_IN_MEMORY + 1).read_to_end(&mut bytes)? as u64
            > MAX_IN_MEMORY
        {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over 1 GiB; stream it"));
        }
        Ok(bytes)
    }

    fn stream(&self, call: FileCall) -> io::Result<FileReader> {
        let request = self.file_request(call, Stdio::null(), Stdio::piped())?;
        let mut child = self.spawn(&request).map_err(io_error)?;
        let mut pipe = BufReader::new(child.stdout.take().ok_or_else(malformed)?);
        if pipe.fill_buf().is_ok_and(<[u8]>::is_empty) {
            outcome(child.wait())?;
        }
        Ok(FileReader { pipe, child })
    }

    fn file_request(
        &self,
        call: FileCall,
        input: Stdio,
        output: Stdio,
    ) -> io::Result<SessionRequest> {
        if call.paths().iter().any(|path| path.as_encoded_bytes().contains(&0)) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "the path contains a NUL byte",
            ));
        }
        let request = self.adopt(SessionRequest::new(Work::File(call)));
        Ok(SessionRequest { streams: [input, output, Stdio::null()], ..request })
    }
}

impl Read for FileReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.pipe.read(buffer)? {
            0 if !buffer.is_empty() => outcome(self.child.wait()).map(|()| 0),
            read => Ok(read),
        }
    }
}

impl FileWriter {
    /// Closes the file.
    ///
    /// # Errors
    /// Not all of it was written.
    pub fn finish(mut self) -> io::Result<()> {
        outcome(self.0.wait())
    }
}

impl Write for FileWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self
            .0
            .stdin
            .as_mut()
            .map_or(Err(io::ErrorKind::BrokenPipe.into()), |it| it.write(bytes))
        {
            // The process knows why it has stopped reading.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                outcome(self.0.wait()).and(Err(error))
            }
            written => written,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn outcome(report: Report) -> io::Result<()> {
    match (report.success(), report.error, report.exit_code, report.signal) {
        (true, ..) => Ok(()),
        (_, Some(error), ..) => Err(io_error(error)),
        (_, _, Some(errno @ 1..), _) => Err(io::Error::from_raw_os_error(errno)),
        _ => {
            let why = report.warnings.last().map_or("its process was killed", |it| it);
            Err(io::Error::other(format!("the call was cut short: {why}")))
        }
    }
}

/// Keeps the error, so that a caller can tell it from the file's own.
fn io_error(error: Error) -> io::Error {
    let is_input = error.kind() == ErrorKind::InvalidArgument;
    io::Error::new(if is_input { io::ErrorKind::InvalidInput } else { io::ErrorKind::Other }, error)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the session's answer is malformed")
}
