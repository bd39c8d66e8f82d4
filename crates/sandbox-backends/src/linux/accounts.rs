//! Gives an account of a directory service its entries in `/etc/passwd` and `/etc/group`. Inside,
//! the service's socket cannot be reached.

use std::fs;
use std::path::PathBuf;

use nix::unistd::{Gid, Group, Uid, User, getegid, geteuid};

use crate::Job;
use crate::resolve::Owner;

/// Returns each of the two files that lacks the command's id, with its entry added.
pub(crate) fn replaced_files(job: &Job) -> Vec<(PathBuf, String)> {
    let caller = Owner { user: geteuid().as_raw(), group: getegid().as_raw() };
    let Some(Owner { user, group }) =
        (if caller.user == 0 { job.non_root_owner() } else { Some(caller) })
    else {
        return Vec::new();
    };
    let passwd = with_entry("/etc/passwd", user, || {
        let User { name, gid, gecos, dir, shell, .. } =
            User::from_uid(Uid::from_raw(user)).ok()??;
        let [dir, shell] = [&dir, &shell].map(|it| it.to_string_lossy());
        let (uid, gid) = (user.to_string(), gid.to_string());
        Some(line(&[&name, "x", &uid, &gid, &gecos.to_string_lossy(), &dir, &shell]))
    });
    // A local account has a local group, so most starts need not read the second file.
    let Some(passwd) = passwd else { return Vec::new() };
    let groups = with_entry("/etc/group", group, || {
        let Group { name, .. } = Group::from_gid(Gid::from_raw(group)).ok()??;
        Some(line(&[&name, "x", &group.to_string(), ""]))
    });
    [passwd].into_iter().chain(groups).collect()
}

fn with_entry(
    path: &str,
    id: u32,
    look_up: impl FnOnce() -> Option<String>,
) -> Option<(PathBuf, String)> {
    let (bytes, id) = (fs::read(path).ok()?, id.to_string());
    let text = String::from_utf8_lossy(&bytes);
    if text.lines().any(|line| line.split(':').nth(2) == Some(&id)) {
        return None;
    }
    let text = format!("{}\n{}\n", text.trim_end_matches('\n'), look_up()?);
    Some((fs::canonicalize(path).ok()?, text))
}

/// A user can often choose their full name, which must not start another field or line.
fn line(fields: &[&str]) -> String {
    let plain = |field: &&str| field.replace(|it: char| it == ':' || it.is_control(), " ");
    fields.iter().map(plain).collect::<Vec<_>>().join(":")
}
