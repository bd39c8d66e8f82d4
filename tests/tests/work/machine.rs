//! Programs see a normal machine.

use std::collections::BTreeSet;
use std::os::unix::fs::{MetadataExt, chown};

use sandbox_tests::{Fixture, User, as_root, on_host, set_mode, sh};

use crate::{inside, with_tools};

/// Answers the runner's lookups as a directory service would.
const DIRECTORY_SERVICE: &str = r#"
#include <grp.h>
#include <pwd.h>
int getpwuid_r(uid_t id, struct passwd *to, char *room, size_t size, struct passwd **found) {
    *to = (struct passwd){"remote", "*", id, id, "Re:mote\nroot", "/home/remote", "/bin/sh"};
    *found = to;
    return 0;
}
int getgrgid_r(gid_t id, struct group *to, char *room, size_t size, struct group **found) {
    static char *members[1];
    *to = (struct group){"staff2", "*", id, members};
    *found = to;
    return 0;
}"#;

#[test]
fn an_account_of_a_directory_service_has_its_name() {
    with_tools(&["cc"], |fx| {
        if fx.user != User::Ordinary {
            return;
        }
        fx.write("service.c", DIRECTORY_SERVICE);
        on_host(fx, "cc -shared -fPIC -o ~/service.so service.c");
        let script = ["sh", "-c", "id -un && id -gn && getent passwd remote"];
        fx.sandbox(&[]).run(&script).exits(1);
        let outcome = fx.sandbox(&[]).env("LD_PRELOAD", fx.home("service.so")).run(&script);
        let entry = "remote:x:54321:54321:Re mote root:/home/remote:/bin/sh";
        assert_eq!(outcome.exits(0).stdout, format!("remote\nstaff2\n{entry}\n"));
    });
}

#[test]
fn runs_do_not_reuse_their_process_ids() {
    with_tools(&[], |fx| {
        let ids: BTreeSet<_> = (0..3).map(|_| inside(fx, &[], "echo $$")).collect();
        assert!(ids.len() > 1, "{ids:?}");
    });
}

#[test]
fn ssh_accepts_what_its_system_config_includes() {
    with_tools(&["ssh", "unshare", "setpriv"], |fx| {
        if fx.user != User::Current || !as_root("only root can make files of root's") {
            return;
        }
        fx.write(fx.outside("ssh/ssh_config"), "Include /etc/ssh/ssh_config.d/*.conf\n");
        fx.write(fx.outside("ssh/ssh_config.d/1.conf"), "include = \"more\"\n");
        fx.write(fx.outside("ssh/more"), "Port 2299\n");
        // ssh needs an account, and with -G it only prints its settings.
        let user = Fixture::new(fx.column, User::Ordinary);
        fx.write(fx.outside("passwd"), "user:x:54321:54321::/:/bin/sh\n");
        let mounts = r#"mount --bind "$0/ssh" /etc/ssh; mount --bind "$0/passwd" /etc/passwd
            exec setpriv --reuid 54321 --regid 54321 --clear-groups "$@""#;
        let ssh = || {
            let unshare =
                fx.unconfined("unshare").current_dir(user.workspace("")).env("HOME", user.home(""));
            let runner =
                unshare.args(["-m", "sh", "-ec", mounts, &fx.outside(""), fx.runner_path()]);
            runner.args(&fx.flags).args(["--allow-host", "a.test:22"]).run(&["ssh", "-G", "a.test"])
        };
        assert!(ssh().exits(0).stdout.contains("port 2299\n"));
        // A file that ssh refuses on the host stays refused.
        set_mode(fx.outside("ssh/more"), 0o666);
        ssh().exits(255).says("Bad owner or permissions");
    });
}

const COPIES: &str = "cp -p d/f 1; cp -a d 2; rsync -a d/ 3; cp -a d /dev/shm/4; mv /dev/shm/4 4
    python3 -c 'import os; os.chown(\"1\", os.stat(\"d/f\").st_uid, os.stat(\"d/f\").st_gid)'
    stat -c %a 1 2/f 3/f 4/f";

fn owner_and_mode(path: &str) -> (u32, u32, u32) {
    let found = std::fs::metadata(path).expect("the file exists");
    (found.uid(), found.gid(), found.mode() & 0o7777)
}

fn give(path: &str, user: u32, group: u32, mode: u32) {
    chown(path, Some(user), Some(group)).expect("root can chown");
    set_mode(path, mode);
}

#[test]
fn root_copies_and_unpacks_other_users_files_and_keeps_them() {
    with_tools(&["rsync", "python3"], |fx| {
        if fx.user != User::Current || !as_root("only root restores owners") {
            return;
        }
        give(&fx.write("d/f", "text"), 1234, 1235, 0o664);
        on_host(fx, "tar cf a.tar d");
        let script = format!("{COPIES}; mkdir 5; tar xf a.tar -C 5; install -o 1234 -m 664 d/f 6");
        let outcome = sh(fx, &[], &script);
        assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), (&*"664\n".repeat(4), ""));
        for copy in ["1", "2/f", "3/f", "4/f", "5/d/f", "6"] {
            assert_eq!(owner_and_mode(&fx.workspace(copy)), (0, 0, 0o664), "{copy}");
        }

        // What was setuid to another user does not become setuid to root.
        give(&fx.write("program", ""), 1234, 1235, 0o4755);
        sh(fx, &[], "cp -p program copy").exits(1).says("Operation not permitted");
        assert_eq!(owner_and_mode(&fx.workspace("copy")).2 & 0o4000, 0);

        // A `chown` that root can make is still the kernel's to judge.
        let shown = fx.write(fx.outside("shown"), "");
        give(&shown, 0, 1235, 0o644);
        let script = format!("chown 1234 {shown}; chgrp 0 {shown}");
        sh(fx, &["--read", &shown], &script).exits(1);
        assert_eq!(owner_and_mode(&shown), (0, 1235, 0o644));
        sh(fx, &["--write", &shown], &script).exits(0);
        assert_eq!(owner_and_mode(&shown), (0, 0, 0o644));
    });
}

#[test]
fn files_of_a_second_group_can_be_copied() {
    with_tools(&["rsync", "python3", "setpriv"], |fx| {
        if fx.user != User::Current || !as_root("only root can give a user a second group") {
            return;
        }
        let user = Fixture::new(fx.column, User::Ordinary);
        give(&user.write("d/f", "text"), 54321, 54322, 0o664);
        let run = |script| {
            let setpriv =
                fx.unconfined("setpriv").current_dir(user.workspace("")).env("HOME", user.home(""));
            let ids = ["--reuid=54321", "--regid=54321", "--groups=54322", fx.runner_path()];
            setpriv.args(ids).args(&fx.flags).run(&["sh", "-ec", script])
        };
        let outcome = run(COPIES);
        assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), (&*"664\n".repeat(4), ""));
        // A group that is asked for by its number is set, or the command fails.
        let status = run("touch 5; chgrp 54322 5").status;
        assert_eq!(status == 0, owner_and_mode(&user.workspace("5")).1 == 54322);
        run("chown 1234 5").exits(1);
    });
}

/// glibc names another thread through `/proc/self/task/TID/comm`.
const THREAD_NAME: &str = r#"
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
static void *idle(void *unused) { pause(); return unused; }
int main(void) {
    pthread_t thread;
    char name[16];
    if (pthread_create(&thread, 0, idle, 0) || pthread_setname_np(thread, "worker")) return 1;
    return pthread_getname_np(thread, name, sizeof name) || puts(name) < 0;
}"#;

#[test]
fn a_process_writes_its_own_files_in_proc() {
    with_tools(&["cc"], |fx| {
        fx.write("name.c", THREAD_NAME);
        on_host(fx, "cc -pthread -o name name.c");
        let script = "./name; printf shell > /proc/$$/comm; echo 900 > /proc/self/oom_score_adj
            echo 1 > /proc/self/clear_refs; cat /proc/$$/comm /proc/$$/oom_score_adj";
        for flags in [&[][..], &["--allow-host", "a.test"], &["--deny", "/proc/version"]] {
            assert_eq!(inside(fx, flags, script), "worker\nshell\n900");
        }
        // Root owns the host's files in `/proc/PID/net`, which a mount cannot tell from the rest.
        let is_read_only = fx.user.is_root() && fx.column.name != "landlock";
        sh(fx, &["--net"], "./name").exits(is_read_only.into());
    });
}

/// Prints each entry that the process may write. Root could also change the mode of one that is on a
/// writable mount.
const CHANGEABLE: &str = r#"
import os, sys
has_mounts = os.statvfs("/proc/sys").f_flag & os.ST_RDONLY
paths = ["/proc/" + name for name in os.listdir("/proc") if not name.isdigit()]
for path in [it for it in paths if not os.path.islink(it)] + sys.argv[1:]:
    if has_mounts and os.getuid() == 0 and os.path.exists(path):
        is_changeable = not os.statvfs(path).f_flag & os.ST_RDONLY
    else:
        is_changeable = os.access(path, os.W_OK)
    if is_changeable:
        print(path)
"#;

#[test]
fn the_rest_of_proc_stays_read_only() {
    with_tools(&["python3"], |fx| {
        fx.write("changeable.py", CHANGEABLE);
        let script = "python3 changeable.py /proc/sys/kernel/ns_last_pid /proc/sys/vm/swappiness \
            /proc/pressure/cpu /proc/irq/default_smp_affinity";
        assert_eq!(inside(fx, &[], &format!("{script} /proc/self/comm")), "/proc/self/comm");
        assert_eq!(inside(fx, &["--net"], &format!("{script} /proc/self/net/dev")), "");

        let mut other = fx.command("sleep").arg("60").spawn().unwrap();
        let script = format!("echo 900 > /proc/{}/oom_score_adj", other.id());
        let read = || fx.read(format!("/proc/{}/oom_score_adj", other.id()));
        let before = read();
        sh(fx, &[], &script);
        let after = read();
        on_host(fx, &script);
        assert_eq!((after, read().as_deref()), (before, Some("900\n")));
        other.kill().and_then(|()| other.wait()).unwrap();
    });
}

#[test]
fn the_package_database_can_be_read() {
    with_tools(&["dpkg"], |fx| {
        let script = "dpkg -l dpkg | tail -1; dpkg -S /usr/bin/dpkg";
        assert_eq!(inside(fx, &[], script), on_host(fx, script));
    });
}
