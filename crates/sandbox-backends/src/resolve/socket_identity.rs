//! Ties each allowed socket to one file, so that its name cannot be pointed at another socket.
//!
//! A backend compares the file's identity, which covers this run. Where an earlier run could write,
//! the file must also be the one that its server bound to that name.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sandbox_policy::{Places, printable};

use super::Job;
use super::symlinks::SymlinkResolver;
use crate::Error;

/// Sets `job.socket_ids`.
pub(super) fn identify(
    job: &mut Job,
    places: &Places,
    resolver: &mut SymlinkResolver,
) -> Result<(), Error> {
    for (index, written) in job.policy.unix_sockets().iter().enumerate() {
        let (path, written) = (&job.sockets[index], places.absolute(written)?);
        let refuse = |problem: String| {
            Error::policy(format!(
                "the allowed socket {} {problem}, which a sandboxed command could have arranged; \
                 name the socket by the path that its server bound, or restart the server",
                printable(&written)
            ))
        };
        let links = resolver.find(&written).links;
        if let Some((link, _)) = links.iter().find(|(link, _)| was_replaceable(job, link)) {
            return Err(refuse(format!("leads through the symlink {}", printable(link))));
        }
        let file = path
            .symlink_metadata()
            .map_err(|cause| Error::setup(format!("find the socket {}", printable(path)), cause))?;
        if was_replaceable(job, path) {
            #[cfg(target_os = "linux")]
            let bound = crate::sys::unix_diag::bound_path(file.dev(), file.ino()).ok().flatten();
            #[cfg(not(target_os = "linux"))]
            let bound: Option<std::path::PathBuf> = None;
            match bound {
                Some(bound) if is_moved(path, &bound, job, resolver) => {
                    return Err(refuse(format!("was bound as {}", printable(bound))));
                }
                Some(_) => {}
                None if file.nlink() > 1 => return Err(refuse("has a second hard link".into())),
                None => job.warnings.push(format!(
                    "the address of the socket {} is not known here, so an earlier command may have \
                     renamed another socket to it",
                    printable(path)
                )),
            }
        }
        job.socket_ids.push((file.dev(), file.ino()));
    }
    Ok(())
}

/// Whether any run has been able to give this name to another file.
fn was_replaceable(job: &Job, path: &Path) -> bool {
    let directory = path.parent().unwrap_or(path);
    job.workspace().is_some_and(|it| it.parent().is_some() && directory.starts_with(it))
        || job.history.root_of(directory).is_some()
}

/// Whether a command may have given the socket that was bound as `bound` the name `path`.
fn is_moved(path: &Path, bound: &Path, job: &Job, resolver: &mut SymlinkResolver) -> bool {
    let [name, bound_name] = [path, bound].map(|it| it.file_name().unwrap_or_default());
    // OpenSSH binds a control socket with a dot and 16 random characters appended, and renames it.
    let suffix = bound_name.as_encoded_bytes().strip_prefix(name.as_encoded_bytes());
    if !matches!(suffix, Some([])) && !suffix.is_some_and(|it| it.len() == 17 && it[0] == b'.') {
        return true;
    }
    let [directory, bound_in] = [path, bound].map(|it| it.parent().unwrap_or(it));
    if bound.is_relative() {
        let mut names = bound_in.iter().rev().take_while(|it| *it != "." && *it != "..");
        let mut own = directory.iter().rev();
        return names.any(|name| own.next() != Some(name));
    }
    // A server in another mount namespace knows the directory by another path, and nothing can have
    // been moved from there unless a command could write it.
    let found = resolver.find(bound_in);
    found.links.iter().any(|(link, _)| was_replaceable(job, link))
        || found.path != directory
            && !bound.starts_with("/proc")
            && was_replaceable(job, &found.path.join(bound_name))
}
