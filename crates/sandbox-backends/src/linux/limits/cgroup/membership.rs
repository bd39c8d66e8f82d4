//! Finds the caller's own cgroup in each hierarchy.

use std::path::{Component, Path, PathBuf};

use super::{Controller, Version};
use crate::sys::kernel_file;
use crate::sys::mountinfo::{self, MountInfo};

/// The caller's cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Membership {
    pub version: Version,
    pub path: PathBuf,
    /// The mount point of the hierarchy.
    pub mount_point: PathBuf,
    /// The controllers bound to this hierarchy. For v2, these are the ones that no v1 hierarchy
    /// has.
    pub controllers: Vec<Controller>,
}

pub(super) fn find() -> Vec<Membership> {
    let memberships = kernel_file::read("/proc/thread-self/cgroup").unwrap_or_default();
    parse(&memberships, &mountinfo::read_own())
}

fn parse(memberships: &str, mount_table: &[u8]) -> Vec<Membership> {
    let mounts: Vec<_> = mountinfo::parse(mount_table).collect();
    let mut unbound = Controller::ALL.to_vec();
    let mut found = Vec::new();
    // The kernel lists v2 last.
    for line in memberships.lines() {
        let Some((names, path)) = line.split_once(':').and_then(|it| it.1.split_once(':')) else {
            continue;
        };
        let version = if names.is_empty() { Version::V2 } else { Version::V1 };
        let controllers: Vec<_> =
            unbound.extract_if(.., |it| version == Version::V2 || lists(names, *it)).collect();
        let Some(first) = controllers.first() else { continue };
        // The last mount is the one that no other mount hides.
        let place = mounts.iter().rev().find_map(|mount| locate(mount, version, *first, path));
        found.extend(place.map(|(mount_point, path)| Membership {
            version,
            path,
            mount_point,
            controllers,
        }));
    }
    found
}

fn lists(names: &str, controller: Controller) -> bool {
    names.split(',').any(|name| name == controller.name())
}

/// Returns the mount point and the cgroup's directory, if this mount contains that cgroup.
fn locate(
    mount: &MountInfo<'_>,
    version: Version,
    controller: Controller,
    cgroup: &str,
) -> Option<(PathBuf, PathBuf)> {
    let shows_it = match version {
        Version::V1 => {
            mount.filesystem_type == b"cgroup" && mount.has_super_option(controller.name())
        }
        Version::V2 => mount.filesystem_type == b"cgroup2",
    };
    let (root, mount_point) = (&mount.root, &mount.mount_point);
    let beneath = Path::new(cgroup).strip_prefix(root).ok()?;
    let plain = beneath.components().all(|part| matches!(part, Component::Normal(_)));
    (shows_it && plain).then(|| {
        (mount_point.to_path_buf(), mount_point.components().chain(beneath.components()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(memberships: &str, mounts: &[(&str, &str, &str)], expected: &[(&str, &[Controller])]) {
        let line = |(root, mount_point, kind): &(&str, &str, &str)| {
            format!("9 1 0:9 {root} {mount_point} rw - {kind}\n")
        };
        let found = parse(memberships, mounts.iter().map(line).collect::<String>().as_bytes());
        let found: Vec<_> =
            found.iter().map(|own| (own.path.to_str().unwrap(), &*own.controllers)).collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn finds_each_controller_in_its_hierarchy() {
        use Controller::{Cpu, Memory, Pids};
        let v2 = ("/", "/cg/v2", "cgroup2 none rw");
        check("0::/a:b\n", &[v2], &[("/cg/v2/a:b", &[Memory, Pids, Cpu])]);
        check(
            "3:cpuset:/x\n2:cpu,cpuacct:/\n1:memory:/m\n0::/u\n",
            &[
                ("/", "/cg/c\\040c", "cgroup none rw,cpu,cpuacct"),
                ("/", "/cg/set", "cgroup none rw,cpuset"),
                ("/", "/cg/mem", "cgroup none rw,memory"),
                v2,
            ],
            &[("/cg/c c", &[Cpu]), ("/cg/mem/m", &[Memory]), ("/cg/v2/u", &[Pids])],
        );
    }

    #[test]
    fn a_mount_of_some_other_part_of_the_hierarchy_is_not_the_callers() {
        let all = &Controller::ALL[..];
        check("0::/box/a\n", &[("/box", "/cg", "cgroup2 none rw")], &[("/cg/a", all)]);
        check("0::/boxes\n", &[("/box", "/cg", "cgroup2 none rw")], &[]);
        check("0::/\n", &[("/../..", "/cg", "cgroup2 none rw")], &[]);
        check("0::/../a\n", &[("/", "/cg", "cgroup2 none rw")], &[]);
    }
}
