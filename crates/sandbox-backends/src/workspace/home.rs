//! Creates a workspace's private home, and fills it.

use std::io;

use sandbox_fs::Dir;
use sandbox_policy::printable;

use super::redirected::InUse;
use super::state;
use crate::resolve::home::{HOME, PrivateHome, WORKSPACE};
use crate::{Error, Job};

/// Creates the job's home if it has none yet, so that the job can be resolved again.
pub(super) fn create(job: &Job) -> Result<(), Error> {
    let Some(home) = job.private_home.as_ref().filter(|home| !home.exists) else { return Ok(()) };
    let directory = state::create_private(&home.directory).map_err(|it| failed(home, it))?;
    drop(directory.symlink(&home.workspace, WORKSPACE));
    open(job, directory).map(drop).map_err(|it| failed(home, it))
}

/// Brings the job's home up to date. `state clean` leaves it alone until the result is dropped.
pub(super) fn fill(job: &mut Job) -> Result<Option<InUse>, Error> {
    let Some(home) = &job.private_home else { return Ok(None) };
    let fill = || {
        let directory = state::create_private(&home.directory)?;
        let in_use = InUse::claim(&directory)?;
        let own = open(job, directory.try_clone()?)?;
        io::Result::Ok((in_use.show(&directory, &own, &job.redirected.home), in_use))
    };
    let (notices, in_use) = fill().map_err(|it| failed(home, it))?;
    job.notices.extend(notices);
    Ok(Some(in_use))
}

fn open(job: &Job, directory: Dir) -> io::Result<Dir> {
    let own = job.creating_as_command(directory).create_dirs(HOME, 0o700)?;
    own.unlock().map(|()| own)
}

fn failed(home: &PrivateHome, cause: io::Error) -> Error {
    Error::setup(
        format!("prepare the home {} (XDG_STATE_HOME moves it)", printable(&home.path)),
        cause,
    )
}
