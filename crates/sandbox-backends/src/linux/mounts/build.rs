//! The steps that build a planned tree of mounts and make it the root.
//!
//! Paths are opened without following any link and used by descriptor, since another sandbox may be
//! writing in the same folders.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_RECURSIVE, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY};
use sandbox_policy::printable;

use super::tree::{Entry, Kind, Mount, MountTree};
use crate::linux::init::{Arg, Script, Slot, Tag, call};

const READ_ONLY: u64 = 1;
const NO_SETUID: u64 = 2;
const NO_DEVICES: u64 = 4;

/// One tmpfs holds all that is not the host's, so one size bounds it. It is mounted over the one
/// folder that exists everywhere and is never a source.
const STAGE: &str = "/proc";

/// Opens `path`, failing if a link lies on the way. A link at its end is itself opened.
pub(crate) fn open_exactly(script: &mut Script, folder: Arg, path: &Path, into: Slot) {
    let flags = libc::O_PATH | libc::O_NOFOLLOW | libc::O_CLOEXEC;
    let how = script.words(&[flags.into(), 0.into(), libc::RESOLVE_NO_SYMLINKS.into()]);
    let path = script.text(path);
    call!(script, SYS_openat2, folder, path, how, 24).save(into);
}

/// A folder, and a path from there.
#[derive(Clone, Copy)]
enum Place<'a> {
    /// Wholly in the stage, which this script made and nobody else can reach.
    Own(Arg, &'a Path),
    /// With some part on the host, where a link may have been swapped in.
    Shared(Arg, &'a Path),
}

/// Adds the steps of one bind mount at a time.
pub(crate) struct Binder {
    opened: Slot,
    tree: Slot,
    nothing: Arg,
}

impl Binder {
    pub fn new(script: &mut Script) -> Self {
        Self { opened: script.slot(), tree: script.slot(), nothing: script.text("") }
    }

    fn bind(&self, script: &mut Script, source: Place<'_>, target: Place<'_>, flags: u64) {
        const CLONE: i32 = 1 | libc::O_CLOEXEC;
        const EMPTY_PATHS: u32 = 0x44;
        let Self { tree, nothing, .. } = *self;
        let whole = AT_EMPTY_PATH | AT_RECURSIVE;
        self.at(script, source, |script, folder, path| {
            call!(script, SYS_open_tree, folder, path, CLONE | whole).save(tree);
        });
        // Private, or what the host mounts later would appear, and with its own flags.
        let set = script.words(&[
            (flags | NO_SETUID).into(),
            0.into(),
            libc::MS_PRIVATE.into(),
            0.into(),
        ]);
        call!(script, SYS_mount_setattr, tree, nothing, whole, set, 32);
        self.at(script, target, |script, folder, path| {
            call!(script, SYS_move_mount, tree, nothing, folder, path, EMPTY_PATHS);
        });
        call!(script, SYS_close, tree);
    }

    /// Gives `then` a descriptor and a path from there, which may be empty.
    fn at(&self, script: &mut Script, place: Place<'_>, then: impl FnOnce(&mut Script, Arg, Arg)) {
        match place {
            Place::Own(folder, path) => {
                let path = script.text(path);
                then(script, folder, path);
            }
            Place::Shared(folder, path) => {
                open_exactly(script, folder, path, self.opened);
                then(script, self.opened.into(), self.nothing);
                call!(script, SYS_close, self.opened);
            }
        }
    }

    /// Within the finished tree: `source` over `target`, read-only and with devices shut.
    pub fn cover(&self, script: &mut Script, source: &Path, target: &Path) {
        let here = AT_FDCWD.into();
        self.bind(
            script,
            Place::Shared(here, source),
            Place::Shared(here, target),
            READ_ONLY | NO_DEVICES,
        );
    }
}

static COMMON: LazyLock<MountTree> = LazyLock::new(MountTree::common);

/// Before the job is known: builds what most trees start with.
pub(crate) fn begin(script: &mut Script) {
    assemble(script, &COMMON, None);
}

/// After [`begin`]: makes the tree the root. `size` bounds the private folders together. With it,
/// their file system is sent out.
pub(crate) fn finish(script: &mut Script, tree: &MountTree, size: Option<u64>) {
    let built = Some(&*COMMON).filter(|common| tree.starts_with(common));
    if built.is_none() {
        call!(script, SYS_close, Slot::STAGE);
    }
    assemble(script, tree, built);
    if let Some(size) = size {
        script.step("limit the size of the private folders");
        let flags = libc::MS_REMOUNT | MS_NODEV;
        mount_new(script, "tmpfs", Path::new(STAGE), flags, &format!("size={size}"));
        script.send(Slot::STAGE, Tag::PrivateFolders);
    }

    script.step("make that tree the root");
    script.forbidding_means_unavailable();
    let (root, here) = (script.text(Path::new(STAGE).join("root")), script.text("."));
    call!(script, SYS_chdir, root);
    call!(script, SYS_pivot_root, here, here);
    call!(script, SYS_close, Slot::STAGE);
}

/// After [`finish`] the host's root lies on top of the new one, where only `..` leads. Taking it off
/// is mostly a wait for the other CPUs, in which the command can do something else.
pub(crate) fn let_go_of_the_host(script: &mut Script) {
    script.step("let go of the host's root");
    script.forbidding_means_unavailable();
    let here = script.text(".");
    call!(script, SYS_umount2, here, libc::MNT_DETACH);
}

/// Adds to the part that is `built`, or else starts again in a new stage.
fn assemble(script: &mut Script, tree: &MountTree, built: Option<&MountTree>) {
    let builder = Builder { binder: Binder::new(script), stage: Slot::STAGE };
    let umask = script.slot();
    call!(script, SYS_umask, 0).save(umask);
    if built.is_none() {
        script.step("mount a tmpfs for the sandbox's own folders");
        script.forbidding_means_unavailable();
        mount_new(script, "tmpfs", Path::new(STAGE), MS_NODEV, "mode=755");
        open_exactly(script, AT_FDCWD.into(), Path::new(STAGE), builder.stage);
        builder.make(script, Path::new("root"), &Entry::Folder, 0o755);
        builder.make(script, mask(true), &Entry::Folder, 0);
        builder.make(script, mask(false), &Entry::File, 0);
    }
    let mut built = built.iter().flat_map(|tree| &tree.mounts).enumerate().peekable();
    let first_new = built.clone().count();
    // The mounts above the current one, each with whether it and all above it are the stage's.
    let mut above: Vec<(&Path, bool)> = Vec::new();
    for (index, (target, mount)) in tree.mounts.iter().enumerate() {
        while above.pop_if(|(top, _)| !target.starts_with(top)).is_some() {}
        let own = above.last().is_none_or(|(_, own)| *own);
        above.push((target, own && matches!(mount.kind, Kind::Empty | Kind::Private)));
        match built.next_if(|(_, (at, _))| *at == target) {
            Some((index, (_, early))) => builder.fill(script, index, target, mount, Some(early)),
            None => builder.mount(script, first_new + index, (target, own), mount),
        }
    }
    call!(script, SYS_umask, umask);
}

struct Builder {
    binder: Binder,
    stage: Slot,
}

impl Builder {
    /// `own` says that nothing of the host's is mounted above the target.
    fn mount(
        &self,
        script: &mut Script,
        index: usize,
        (target, own): (&Path, bool),
        mount: &Mount,
    ) {
        let (host, stage) = (Arg::from(AT_FDCWD), Arg::from(self.stage));
        let at = staged("root", Path::new("/"), target);
        let onto = if own { Place::Own(stage, &at) } else { Place::Shared(stage, &at) };
        let bind =
            |script: &mut Script, source, flags| self.binder.bind(script, source, onto, flags);
        let shown = printable(target);
        match &mount.kind {
            Kind::Bind { source, writable } => {
                let how = if *writable { "writable" } else { "read-only" };
                script.step(if source == target {
                    format!("mount {shown} {how}")
                } else {
                    format!("mount {} {how} on {shown}", printable(source))
                });
                let devices = if source.starts_with("/dev") { 0 } else { NO_DEVICES };
                let flags = devices | if *writable { 0 } else { READ_ONLY };
                bind(script, Place::Shared(host, source), flags);
                if !mount.pins.is_empty() {
                    self.pin(script, mount);
                    script.step(format!("mount {shown} again, over its pins"));
                    bind(script, Place::Shared(host, source), flags);
                }
            }
            Kind::Device { source } => {
                script.step(format!("mount the device {shown}"));
                bind(script, Place::Shared(host, source), READ_ONLY);
            }
            Kind::Private | Kind::Empty => {
                let private = mount.kind == Kind::Private;
                let what = if private { "a private" } else { "an empty" };
                script.step(format!("mount {what} {shown}"));
                let folder = index.to_string();
                let mode = if private { 0o1777 } else { 0o755 };
                self.make(script, Path::new(&folder), &Entry::Folder, mode);
                self.fill(script, index, target, mount, None);
                bind(
                    script,
                    Place::Own(stage, Path::new(&folder)),
                    if private { 0 } else { READ_ONLY },
                );
            }
            Kind::Mask => {
                script.step(format!("mask {shown}"));
                bind(script, Place::Own(stage, mask(mount.is_dir)), READ_ONLY);
            }
            Kind::Text(text) => {
                script.step(format!("mount a {shown} of the sandbox's own"));
                let file = PathBuf::from(index.to_string());
                self.make(script, &file, &Entry::File, 0o644);
                script.write_file(stage, &file, text.as_bytes());
                bind(script, Place::Own(stage, &file), READ_ONLY);
            }
            Kind::Proc => {
                // Read-only as a whole: root owns /proc/sys even without capabilities.
                script.step("mount a private /proc");
                script.forbidding_means_unavailable();
                let flags = MS_RDONLY | MS_NODEV | MS_NOEXEC;
                mount_new(script, "proc", &Path::new(STAGE).join(&at), flags, "");
            }
            Kind::Terminals => {
                script.step("mount a private /dev/pts");
                let options = "newinstance,ptmxmode=0666,mode=0620,max=256";
                mount_new(script, "devpts", &Path::new(STAGE).join(&at), MS_NOEXEC, options);
            }
        }
    }

    /// Makes the entries of a folder of the stage's, but for those that it got `early`.
    fn fill(
        &self,
        script: &mut Script,
        index: usize,
        target: &Path,
        mount: &Mount,
        early: Option<&Mount>,
    ) {
        let mut made = early.iter().flat_map(|early| early.entries.keys()).peekable();
        if early.is_some_and(|early| early.entries.len() < mount.entries.len()) {
            script.step(format!("make the mount points in {}", printable(target)));
        }
        let folder = index.to_string();
        for (path, entry) in &mount.entries {
            if made.next_if_eq(&path).is_none() {
                self.make(script, &staged(&folder, target, path), entry, 0o755);
            }
        }
    }

    fn pin(&self, script: &mut Script, mount: &Mount) {
        let stage = self.stage.into();
        // Deepest first, since each hides what is beneath it.
        for (path, is_dir) in mount.pins.iter().rev() {
            script.step(format!("pin {}", printable(path)));
            let at = staged("root", Path::new("/"), path);
            self.binder.bind(
                script,
                Place::Own(stage, mask(*is_dir)),
                Place::Shared(stage, &at),
                READ_ONLY,
            );
        }
    }

    fn make(&self, script: &mut Script, path: &Path, entry: &Entry, mode: u32) {
        let path = script.text(path);
        match entry {
            Entry::Folder => call!(script, SYS_mkdirat, self.stage, path, mode),
            Entry::File => call!(script, SYS_mknodat, self.stage, path, libc::S_IFREG | mode, 0),
            Entry::Link(target) => {
                call!(script, SYS_symlinkat, script.text(target), self.stage, path)
            }
        };
    }
}

fn mask(is_dir: bool) -> &'static Path {
    Path::new(if is_dir { "masked-folder" } else { "masked-file" })
}

/// Where `path`, which lies beneath `top`, is in the stage's folder `name`.
fn staged(name: &str, top: &Path, path: &Path) -> PathBuf {
    Path::new(name).components().chain(path.components().skip(top.components().count())).collect()
}

fn mount_new(script: &mut Script, kind: &str, target: &Path, flags: u64, options: &str) {
    let (kind, target, options) = (script.text(kind), script.text(target), script.text(options));
    call!(script, SYS_mount, kind, target, kind, flags | MS_NOSUID, options);
}
