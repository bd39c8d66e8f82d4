//! Runs, sessions, checkpoints, stages and secrets on a disk that really fills up.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use sandbox_tests::{Fixture, Invocation, Outcome, Running, skip, tool};

use crate::orphans::Subreaper;
use crate::{SECRET, escape, names, on_linux_backends, runs};

const FEATURES: [&[&str]; 5] = [
    &["--checkpoint"],
    &["--stage", "try"],
    &["--checkpoint", "--preset", "agent", "--secret", "TOKEN@localhost:9"],
    &["--stage", "try", "--secret", "TOKEN@localhost:9"],
    &[],
];
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug)]
enum Room {
    Pages(usize),
    Inodes(usize),
}

/// A tmpfs in a user and mount namespace of its own, which lasts as long as `holder`.
struct Disk {
    holder: Running,
    path: String,
}

impl Disk {
    fn mount(fx: &Fixture) -> Option<Self> {
        let unshare = || fx.unconfined("unshare").args(["-Urm"]);
        if unshare().args(["true"]).output().status != 0 {
            skip("namespaces", "unshare cannot make any");
            return None;
        }
        let path = fx.mkdir(fx.path("disk"));
        let script = r#"mount -t tmpfs -o size=4m,nr_inodes=256 none "$0"; echo ready; read _"#;
        let mut holder = unshare().args(["sh", "-ec", script, &path]).start();
        assert_eq!(holder.line(), "ready");
        Some(Self { holder, path })
    }

    /// Starts a command line in the namespaces.
    fn enter(&self, fx: &Fixture) -> Invocation {
        let nsenter = fx.unconfined("nsenter");
        nsenter.args(["-U", "-m", "--preserve-credentials", "-t", &self.holder.id().to_string()])
    }

    /// Returns how this process reaches a path of the mount namespace.
    fn reach(&self, path: &str) -> String {
        format!("/proc/{}/root{path}", self.holder.id())
    }

    /// Takes all but `room` for ballast, or with `None` gives it all back.
    fn leave(&self, fx: &Fixture, room: Option<Room>) {
        let free = rustix::fs::statvfs(self.reach(&self.path)).expect("it is mounted");
        let ballast = format!("{}/ballast", self.path);
        let script = match room {
            None => r#"rm -r "$0"; mkdir "$0"; : >"$0/data""#.into(),
            Some(Room::Pages(left)) => {
                let size = (free.f_bavail as usize).saturating_sub(left) * PAGE;
                format!(r#"head -c {size} /dev/zero >>"$0/data""#)
            }
            Some(Room::Inodes(left)) => {
                let count = (free.f_favail as usize).saturating_sub(left);
                format!(r#"for it in $(seq {count}); do : >"$0/$$-$it"; done"#)
            }
        };
        self.enter(fx).args(["sh", "-ec", &script, &ballast]).output().exits(0);
    }
}

/// One round, in which the runner's own files, the workspace or both lie on the disk.
struct Round<'a> {
    fx: &'a Fixture,
    disk: &'a Disk,
    /// It holds `HOME`, with the state directory in it, and `TMPDIR`.
    own: String,
    workspace: String,
    flags: &'a [&'a str],
    case: String,
}

#[test]
fn nothing_is_left_lost_or_unconfined() {
    let (Some(_), Some(_)) = (tool("unshare"), tool("nsenter")) else { return };
    let mut rounds = 0_usize..;
    on_linux_backends(|fx| {
        let Some(disk) = Disk::mount(fx) else { return };
        let subreaper = Subreaper::start();
        // The moduli have no common divisor, so the choices vary independently.
        for number in rounds.by_ref().take((runs() / 120).max(3)) {
            let place = |is_on_disk| if is_on_disk { disk.path.clone() } else { fx.path("roomy") };
            let room = [Room::Pages(number * 5 % 17), Room::Inodes(number * 11 % 37)][number % 2];
            let (in_session, is_first) = (number % 7 % 3 == 2, number % 11 % 2 == 0);
            let round = Round {
                fx,
                disk: &disk,
                own: place(number % 3 != 1),
                workspace: format!("{}/workspace", place(number % 3 != 2)),
                flags: FEATURES[number % FEATURES.len()],
                case: format!("round {number} with {room:?}"),
            };
            round.play(room, in_session, is_first);
            subreaper.assert_all_exit();
        }
    });
}

impl Round<'_> {
    fn play(&self, room: Room, in_session: bool, is_first: bool) {
        let Self { fx, disk, case, .. } = self;
        self.set_up();
        if !is_first {
            self.run("true", false).exits(0);
        }
        let before = self.contents();
        disk.leave(fx, Some(room));
        // A new `commondir` would have the host's git obey a config of the command's.
        let script = format!(
            "{}; echo $TOKEN; echo ../planted >.git/commondir; echo '\tmerge = refs/heads/{}' >>.git/config; \
             echo new >file-1 && rm file-2 && echo whole; head -c 20000 /dev/zero >large; true",
            escape(fx),
            "b".repeat(100),
        );
        let outcome = self.run(&script, in_session);
        let case = format!("{case}: {outcome:?}");
        assert_eq!(outcome.stdout.contains("ran"), outcome.status == 0, "{case}");
        assert!(!fx.exists(fx.outside("escaped")), "{case}");
        self.assert_git_is_safe(&before, &case);

        if self.flags.contains(&"--stage") {
            assert!(self.contents() == before, "{case}");
            if outcome.status == 0 {
                self.all_or_nothing(&["stage", "apply", "try"], room);
                self.assert_git_is_safe(&before, &case);
                let now = self.contents();
                let is_applied = now[Path::new("file-1")].as_deref() == Some("new\n")
                    && !now.contains_key(Path::new("file-2"));
                assert!(is_applied || !outcome.stdout.contains("whole"), "{case}");
            }
        }
        if !self.flags.is_empty() && self.contents() != before {
            self.all_or_nothing(&["undo"], room);
            assert_eq!(self.contents(), before, "{case}");
        }

        disk.leave(fx, None);
        self.run("true", false).exits(0);
        if self.flags.contains(&"--stage") {
            let diff = self.runner(&["diff", "--stage", "try"]);
            assert_eq!(diff.exits(0).stdout, "", "a stage was left half made: {case}");
        }
        assert_eq!(names(&disk.reach(&format!("{}/tmp", self.own))), [""; 0], "{case}");
        let found = disk.enter(fx).args(["grep", "-rlsF", SECRET, &fx.path("")]).output();
        assert_eq!(found.stdout, "", "{case}");
    }

    /// Makes a repository whose config ends just short of a page, so that a merge needs another.
    fn set_up(&self) {
        let script = r#"rm -rf "$0"/* "$1"; mkdir -p "$0/ballast" "$2/home" "$2/tmp" "$3/.git/refs"
            : >"$0/ballast/data"; cd "$3"; mkdir .git/objects; echo 'ref: refs/heads/main' >.git/HEAD
            printf '#%04030d\n[core]\n\tbare = false\n[branch "main"]\n' 0 >.git/config
            for it in 1 2 3; do printf "%0${it}000d" $it >file-$it; done"#;
        let paths = [&self.disk.path, &self.fx.path("roomy"), &self.own, &self.workspace];
        self.disk.enter(self.fx).args(["sh", "-ec", script]).args(paths).output().exits(0);
    }

    /// Runs the runner. If that fails it must say why.
    #[track_caller]
    fn runner(&self, args: &[&str]) -> Outcome {
        let env =
            self.disk.enter(self.fx).env("TOKEN", SECRET).env("HOME", format!("{}/home", self.own));
        let env =
            env.env("TMPDIR", format!("{}/tmp", self.own)).args(["env", "-C", &self.workspace]);
        let outcome = env.args([self.fx.runner_path()]).args(args).output();
        let said = format!("{}{}", outcome.stdout, outcome.stderr);
        let is_explained = outcome.status == 0 || said.contains("No space left on device");
        let is_clean = !said.contains(SECRET) && !said.contains("panicked");
        assert!(is_explained && is_clean, "{}: {outcome:?}", self.case);
        outcome
    }

    fn run(&self, script: &str, in_session: bool) -> Outcome {
        let flags: Vec<_> =
            self.fx.flags.iter().map(|it| &**it).chain(self.flags.iter().copied()).collect();
        let command = ["--", "sh", "-c", script];
        if !in_session {
            return self.runner(&[&["run"], &*flags, &command].concat());
        }
        let start = ["session", "start", "--name", "own", "--idle-timeout", "1m"];
        let started = self.runner(&[&start, &*flags].concat());
        if started.status != 0 {
            return started;
        }
        let outcome = self.runner(&[&["session", "exec", "own"][..], &command].concat());
        self.runner(&["session", "stop", "own"]).exits(0);
        outcome
    }

    /// Tries with little room. If that fails it must have changed nothing, and must work with more.
    fn all_or_nothing(&self, args: &[&str], room: Room) {
        let before = self.contents();
        self.disk.leave(self.fx, None);
        self.disk.leave(self.fx, Some(room));
        let outcome = self.runner(args);
        if outcome.status != 0 {
            self.disk.leave(self.fx, None);
            if !outcome.stderr.contains("nothing was changed") {
                // Any call rolls back what that one could not.
                self.runner(&["undo", "--list"]).exits(0);
            }
            assert_eq!(self.contents(), before, "{}: {outcome:?}", self.case);
            self.runner(args).exits(0);
        }
    }

    /// The config has lost nothing and is whole, and git is not sent to another.
    #[track_caller]
    fn assert_git_is_safe(&self, before: &BTreeMap<PathBuf, Option<String>>, case: &str) {
        let (now, config) = (self.contents(), Path::new(".git/config"));
        let added =
            now[config].as_deref().and_then(|it| it.strip_prefix(before[config].as_deref()?));
        assert!(added.is_some_and(|it| it.is_empty() || it.ends_with('\n')), "{now:?} {case}");
        assert!(!now.contains_key(Path::new(".git/commondir")), "{case}");
        assert!(!now.contains_key(Path::new(".git/config.lock")), "{case}");
    }

    /// Returns every path in the workspace, and what each file holds.
    fn contents(&self) -> BTreeMap<PathBuf, Option<String>> {
        let top = PathBuf::from(self.disk.reach(&self.workspace));
        let (mut pending, mut found) = (vec![PathBuf::new()], BTreeMap::new());
        while let Some(path) = pending.pop() {
            let entries = fs::read_dir(top.join(&path)).into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| path.join(entry.file_name())));
            found.insert(path.clone(), fs::read_to_string(top.join(path)).ok());
        }
        found
    }
}
