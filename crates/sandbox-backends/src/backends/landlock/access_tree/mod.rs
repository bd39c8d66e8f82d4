//! What the command may do at each path, and how much of that Landlock can be told.

mod rules;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandbox_policy::Access;

use crate::Job;
use crate::linux::audit::SupervisorRules;
use crate::resolve::Region;
use crate::resolve::mount_plan::DEVICES;

/// Looked into by every program and never run from. A rule for each of its entries, to leave out
/// its secrets, would cost more than all the rest of the start.
const SETTINGS: &str = "/etc";

/// Opened at the start of every program, so it has a rule even where [`SETTINGS`] has none.
const LOADER_CACHE: &str = "/etc/ld.so.cache";

/// The paths that matter, as a tree of names.
#[derive(Debug, Default)]
struct Node {
    access: Access,
    is_file: bool,
    is_link: bool,
    /// For a link on the way to a grant, such as `/lib`: the absolute path that it names.
    target: Option<PathBuf>,
    is_device: bool,
    /// It is a region, a guarded link, or a directory above one.
    pinned: bool,
    /// Something beneath it is hidden.
    hides: bool,
    /// So is a directory, whose listing is to be kept back too.
    hides_directory: bool,
    children: BTreeMap<OsString, Node>,
}

/// What holds at one path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PathRights {
    pub access: Access,
    /// It must not be removed, renamed or replaced.
    pub pinned: bool,
    /// The command may know that it exists.
    pub shown: bool,
    /// Landlock has a rule that lets it be read.
    pub kernel_reads: bool,
    /// A device that Landlock has a rule for.
    pub is_device: bool,
}

#[derive(Debug)]
pub(super) struct AccessTree {
    root: Node,
    /// Each temporary directory of the host's, with the run's own that stands in for it.
    stand_ins: Vec<(&'static Path, PathBuf)>,
    /// The device and inode of [`LOADER_CACHE`], if it needs a rule of its own.
    loader_cache: Option<(u64, u64)>,
}

impl AccessTree {
    /// `private` is the directory that holds the run's temporary directories.
    pub fn plan(job: &Job, private: Option<&Path>, terminal: Option<&Path>) -> Self {
        let mut access_tree =
            Self { root: Node::default(), stand_ins: Vec::new(), loader_cache: None };
        for region in job.regions.iter().filter(|region| !kernel_keeps_secret(job, region)) {
            access_tree.add(region);
        }
        // Which processes are the sandbox's own is known only when one is asked for.
        access_tree.visit(Path::new("/proc"), |node| node.hides = true);
        for link in &job.protected_symlinks {
            access_tree.visit(link, |node| node.pinned = true).is_link = true;
        }
        for (link, text) in &job.symlinks {
            let node = access_tree.visit(link, |_| {});
            (node.is_link, node.target) =
                (true, link.parent().map(|directory| directory.join(text)));
        }
        for directory in job.home.as_deref().into_iter().chain([job.cwd()]) {
            if job.access(directory) == Access::None {
                access_tree.visit(directory, |_| {});
            }
        }
        for device in DEVICES.iter().map(Path::new).chain(terminal) {
            access_tree.visit(device, |_| {}).is_device = true;
        }
        if let Some(private) = private {
            access_tree.add(&Region { path: private.into(), access: Access::Write, is_dir: true });
            let stand_in = |directory: &'static Path| {
                let name = directory.to_string_lossy()[1..].replace('/', "-");
                (directory, private.join(name))
            };
            access_tree.stand_ins = job.private_directories().map(stand_in).collect();
        }
        let rights = access_tree.at(Path::new(LOADER_CACHE));
        if rights.access != Access::None && !rights.kernel_reads {
            access_tree.loader_cache = file_identity(Path::new(LOADER_CACHE));
        }
        access_tree
    }

    /// `path` is absolute, and holds no link and no `..`.
    pub fn at(&self, path: &Path) -> PathRights {
        let (mut node, mut directory) = (&self.root, PathBuf::from("/"));
        let (mut within_visible, mut within_split) = (false, false);
        let mut exact = true;
        for name in path.iter().skip(1) {
            within_visible |= node.access != Access::None;
            within_split |= node.access != Access::None && node.hides;
            let Some(child) = node.children.get(name).or_else(|| node.alias(&directory, name))
            else {
                exact = false;
                break;
            };
            node = child;
            directory.push(name);
        }
        let visible = node.access != Access::None;
        PathRights {
            access: node.access,
            pinned: exact && node.pinned,
            // Its links, such as `/dev/fd`, have no rules.
            shown: visible || exact || within_visible || path.starts_with("/dev"),
            // A rule for a file is lost when the host replaces the file.
            kernel_reads: visible && !within_split && !node.hides && !node.is_file,
            is_device: exact && node.is_device,
        }
    }

    /// Whether the text of an absolute path leads to something visible. Only the links that the
    /// job knows of are followed.
    pub fn plainly_shows(&self, path: &Path) -> bool {
        let is_visible = |(node, _): (&Node, _)| node.access != Access::None;
        !path.starts_with("/proc") && self.root.by_text(path, true).is_some_and(is_visible)
    }

    /// Whether it leads to a directory on the way to something visible, such as the home.
    pub fn is_plainly_on_the_way(&self, path: &Path) -> bool {
        matches!(self.root.by_text(path, true), Some((node, 0)) if !node.children.is_empty())
    }

    /// Whether `path` is the loader's cache, and still the file that Landlock has a rule for.
    pub fn is_ruled_loader_cache(&self, path: &Path) -> bool {
        path.as_os_str() == LOADER_CACHE
            && self.loader_cache.is_some()
            && self.loader_cache == file_identity(path)
    }

    /// Where `path` really is if it lies in a private directory, and that directory.
    pub fn moved(&self, path: &Path) -> Option<(PathBuf, &Path)> {
        self.stand_ins.iter().find_map(|(directory, stand_in)| {
            let rest = path.strip_prefix(directory).ok()?;
            let Some(first) = rest.iter().next() else {
                return Some((stand_in.clone(), &**stand_in));
            };
            let node =
                directory.iter().skip(1).try_fold(&self.root, |it, name| it.children.get(name));
            let is_hosts = node.is_some_and(|node| node.children.contains_key(first));
            (!is_hosts).then(|| (stand_in.join(rest), &**stand_in))
        })
    }

    /// Whether `path` is the real one of something in a private directory.
    pub fn is_private(&self, path: &Path) -> bool {
        self.stand_ins.iter().any(|(_, stand_in)| path.starts_with(stand_in))
    }

    /// The temporary directory that `path` is the stand-in of.
    pub fn stood_for(&self, path: &Path) -> Option<&'static Path> {
        self.stand_ins
            .iter()
            .find(|(_, stand_in)| stand_in == path)
            .map(|(directory, _)| *directory)
    }

    /// Whether Landlock lets every visible directory be listed, so that walks need no supervisor.
    pub fn kernel_lists_all(&self) -> bool {
        fn lists(node: &Node) -> bool {
            (node.access == Access::None || !node.hides_directory)
                && node.children.values().all(lists)
        }
        lists(&self.root)
    }

    fn add(&mut self, region: &Region) {
        let Region { path, access, is_dir } = region;
        let is_hidden = *access == Access::None;
        let hides_directory = is_hidden && *is_dir && !path.starts_with(SETTINGS);
        let node = self.visit(path, |node| {
            node.pinned = true;
            node.hides |= is_hidden;
            node.hides_directory |= hides_directory;
        });
        (node.access, node.is_file) = (*access, !is_dir);
    }

    /// Calls `mark` for each node from the root to `path`, and gives the last.
    fn visit(&mut self, path: &Path, mark: impl Fn(&mut Node)) -> &mut Node {
        let mut node = &mut self.root;
        mark(node);
        for name in path.iter().skip(1) {
            let access = node.access;
            let new = || Node { access, ..Node::default() };
            node = node.children.entry(name.into()).or_insert_with(new);
            mark(node);
        }
        node
    }
}

impl SupervisorRules for AccessTree {
    fn access(&self, path: &Path) -> Access {
        let rights = self.at(path);
        let is_terminal = path.starts_with("/dev/pts") || path == Path::new("/dev/ptmx");
        if rights.is_device || is_terminal { Access::Write } else { rights.access }
    }

    fn conceals(&self, path: &Path) -> bool {
        !self.at(path).shown
    }

    fn private(&self, path: &Path) -> Option<PathBuf> {
        self.moved(path).map(|(moved, _)| moved)
    }
}

impl Node {
    /// The last node on the way of `path`, and how many names lie beyond it. `None` if the text
    /// alone cannot tell.
    fn by_text(&self, path: &Path, may_follow: bool) -> Option<(&Self, usize)> {
        let (mut node, mut beyond) = (self, 0_usize);
        for name in path.as_os_str().as_bytes().split(|byte| *byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => beyond = beyond.checked_sub(1)?,
                _ if beyond > 0 => beyond += 1,
                _ => match node.children.get(OsStr::from_bytes(name)) {
                    Some(Self { target: Some(target), .. }) => {
                        (node, beyond) = may_follow.then(|| self.by_text(target, false))??;
                    }
                    Some(child) => node = child,
                    None => beyond = 1,
                },
            }
        }
        Some((node, beyond))
    }

    /// The child that `name` is another spelling of, on a file system that ignores case or has
    /// short names. The spelling only says where to look; the file system decides.
    fn alias(&self, directory: &Path, name: &OsStr) -> Option<&Self> {
        if self.access == Access::None || self.children.is_empty() {
            return None;
        }
        let bytes = name.as_encoded_bytes();
        let is_odd =
            !name.is_ascii() || bytes.contains(&b'~') || matches!(bytes, [.., b'.' | b' ']);
        let may_match =
            |known: &OsStr| is_odd || !known.is_ascii() || known.eq_ignore_ascii_case(name);
        let mut candidates = self.children.iter().filter(|(known, _)| may_match(known)).peekable();
        candidates.peek()?;
        let identity = |name: &OsStr| {
            directory.join(name).symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
        };
        let wanted = Some(identity(name)?);
        candidates.find(|(known, _)| identity(known) == wanted).map(|(_, child)| child)
    }
}

fn file_identity(path: &Path) -> Option<(u64, u64)> {
    let found = path.symlink_metadata().ok().filter(|found| found.is_file())?;
    Some((found.dev(), found.ino()))
}

/// A secret of the system's that this user cannot get at anyway needs no rule.
fn kernel_keeps_secret(job: &Job, region: &Region) -> bool {
    use rustix::fs::{Access as Permission, AtFlags, CWD, accessat};
    let user = rustix::process::geteuid();
    let refused = |permission| {
        accessat(CWD, &region.path, permission, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
    };
    region.access == Access::None
        && !user.is_root()
        && region.path.starts_with(SETTINGS)
        && job.rules().decide(&region.path).rule.is_some_and(|rule| rule.preset)
        && region.path.parent().is_some_and(|directory| job.access(directory) == Access::Read)
        && refused(Permission::READ_OK)
        && refused(Permission::EXEC_OK)
        && region.path.symlink_metadata().is_ok_and(|it| it.uid() != user.as_raw())
}
