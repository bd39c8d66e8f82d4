//! Programs see a normal machine.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use sandbox_tests::{Fixture, Invocation, User, as_root};

use crate::{inside, on_host, with_tools};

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
            let unshare = Invocation::new(fx.command("unshare"), fx.probe_path());
            let unshare = unshare.current_dir(user.workspace("")).env("HOME", user.home(""));
            let runner =
                unshare.args(["-m", "sh", "-ec", mounts, &fx.outside(""), fx.runner_path()]);
            runner.args(&fx.flags).args(["--allow-host", "a.test:22"]).run(&["ssh", "-G", "a.test"])
        };
        assert!(ssh().exits(0).stdout.contains("port 2299\n"));
        // A file that ssh refuses on the host stays refused.
        std::fs::set_permissions(fx.outside("ssh/more"), PermissionsExt::from_mode(0o666)).unwrap();
        ssh().exits(255).says("Bad owner or permissions");
    });
}
