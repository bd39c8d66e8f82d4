//! Reading, writing, carve-outs, guards and mounts.

use std::fs;

use sandbox_tests::with_sessions::each_column;
use sandbox_tests::{eventually, set_mode};

use crate::guarantees::{enforces, was_enforced};

const READ: [&str; 1] = ["fs_read"];
const WRITE: [&str; 1] = ["fs_write"];
const CARVE: [&str; 1] = ["fs_carve_outs"];
const MOUNT: [&str; 2] = ["mounts", "fs_carve_outs"];

const EVERY_CHANGE: &str = "append $O/file x + truncate $O/file + write $O/new x \
    + symlink file $O/link + link $O/file $O/twin + rename $O/file $O/moved \
    + remove $O/dir/file";

denied! {
    no_rule_means_no_reading: READ, "", "--read $O --read $H",
        "read $O/file + list $O/dir + read $H/notes + read ../outside/file + read link-out";
    a_granted_file_does_not_show_its_neighbours: READ, "--read $O/dir/file", "--read $O/dir",
        "read $O/dir/inner/file";
    another_workspace_replaces_the_current_directory: READ, "--workspace $O/dir",
        "--workspace $O", "read $O/file";
    no_rule_means_no_writing: WRITE, "", "--write $O", EVERY_CHANGE;
    reading_is_not_writing: WRITE, "--read $O", "--write $O", EVERY_CHANGE;
    reading_does_not_let_attributes_change: WRITE, "--read $O --require fs_write", "--write $O",
        "chmod $O/file + utimes $O/file + chown $O/file + chmod $O/dir";
    a_symlink_does_not_make_its_target_writable: WRITE, "--read $O", "--write $O",
        "append link-out x + truncate link-out";
    a_hard_link_cannot_bring_a_file_in: WRITE, "--read $O", "--preset unconfined", "link $O/file twin";
    the_home_is_not_writable: WRITE, "", "--write $H",
        "write $H/new x + append $H/notes x + append $H/.gitconfig x";
    the_read_only_preset_keeps_the_workspace: WRITE, "--preset read-only", "",
        "append file x + write new x + mkdir made + remove src/main.c";

    a_denied_directory_is_closed: CARVE, "--deny data", "",
        "read data/private + read link-in + read data/public/page + write data/new x \
         + link data/private twin + remove data/private + rename data moved";
    a_denied_file_stays_as_it_is: CARVE, "--deny api/.env", "",
        "read api/.env + append api/.env x + link api/.env twin + rename api/.env moved";
    a_denied_file_cannot_be_replaced: CARVE, "--deny api/.env", "",
        "rename file api/.env + remove api/.env";
    a_deny_holds_inside_a_readable_directory: CARVE, "--read $O --deny $O/dir", "--read $O",
        "read $O/dir/file";
    a_deny_through_a_symlink_holds_at_its_target: CARVE, "--deny link-in", "", "read data/private";
    deny_write_keeps_a_directory: CARVE, "--deny-write src", "",
        "append src/main.c x + truncate src/main.c + write src/new x + link src/main.c twin \
         + remove src/main.c + rename src moved";
    the_directories_above_a_carve_out_cannot_be_renamed: CARVE, "--deny api/deep/key.pem", "",
        "rename api/deep api/other + rename api moved";
    a_glob_denies_at_any_depth: CARVE, "--deny **/.env --deny **/*.pem", "--deny *.pem",
        "read api/.env + read api/deep/key.pem";
    a_glob_beats_a_grant: CARVE, "--deny **/.env --write api/.env", "--write api/.env",
        "read api/.env";
    a_later_layer_cannot_override_a_deny: CARVE, "--policy $O/deny.toml --read data/public",
        "--deny data --read data/public", "read data/public/page";
    a_deeper_grant_opens_only_itself: CARVE, "--deny data --read data/public", "",
        "read data/private + append data/public/page x";

    reading_the_home_does_not_show_credentials: CARVE, "--read ~",
        "--read ~/.ssh --read ~/.cargo/credentials.toml",
        "read $H/.ssh/id + read $H/.cargo/credentials.toml";
    a_guard_is_lifted_only_by_naming_its_path: READ, "--read ~/.ssh/known_hosts", "--read ~/.ssh",
        "read $H/.ssh/id";
    what_git_and_editors_run_is_protected: CARVE, "--write .",
        "--write .git/hooks --write .vscode --write .envrc",
        "write .git/hooks/post-commit x + remove .git/hooks/pre-commit \
         + append .vscode/tasks.json x + append .envrc x";
    the_git_directory_cannot_be_moved_from_under_its_rules: CARVE, "", "--preset unconfined",
        "rename .git/hooks .git/old + rename .git moved";
    the_operators_denies_hold_against_every_flag: CARVE,
        "SANDBOX_POLICY=$O/operator.toml --write data/public --write src --waive fs_carve_outs", "",
        "read data/private + read data/public/page + append src/main.c x";

    a_mount_is_read_only_unless_it_says_so: MOUNT, "--mount-root $O --mount $O/dir:/data",
        "--mount-root $O --mount $O/dir:/data:rw", "append /data/file x + write /data/new x";
    a_mount_does_not_show_its_source: MOUNT, "--mount-root $O --mount $O/dir:/data", "--read $O",
        "read $O/dir/file";
    denies_are_carried_into_a_mount: MOUNT,
        "--mount .:/project:rw --deny data --deny **/.env --deny-write src", "--mount .:/project:rw",
        "read /project/data/private + read /project/api/.env + append /project/src/main.c x";
    a_deny_may_name_the_mounts_own_path: MOUNT, "--mount data:/data --deny /data/private",
        "--mount data:/data", "read /data/private";
    guards_are_carried_into_a_mount: MOUNT, "--mount .:/project:rw",
        "--mount .:/project:rw --write .envrc", "append /project/.envrc x + append .envrc x";
}

allowed! {
    the_workspace_allows_every_kind_of_change: WRITE, "",
        "write new a + append new b + mkdir x/y + rename new x/y/z + link x/y/z twin + chmod twin \
         + utimes twin + symlink twin soft + remove x/y/z + rmdir x/y" => ("soft", "ab");
    a_read_grant_takes_nothing_away: WRITE, "--read src", "append src/main.c !"
        => ("src/main.c", "code!");
    one_file_can_be_made_writable: WRITE, "--write $O/file", "append $O/file !"
        => ("$O/file", "secret!");
    files_move_between_the_directories_above_carve_outs: CARVE, "--deny api/deep/key.pem",
        "rename file api/deep/file + rename api/deep/file api/file" => ("api/file", "text");
    a_write_protected_directory_is_readable: CARVE, "--deny-write src", "copy src/main.c copy"
        => ("copy", "code");
    a_deeper_grant_is_writable_inside_a_deny: CARVE, "--deny data --write data/public",
        "write data/public/new x" => ("data/public/new", "x");
    git_can_write_the_rest_of_its_directory: CARVE, "",
        "read .git/config + write .git/index.lock x + rename .git/index.lock .git/index"
        => (".git/index", "x");
    a_writable_mount_reaches_its_source: MOUNT, "--mount-root $O --mount $O/dir:/data:rw",
        "copy /data/file /data/new" => ("$O/dir/new", "secret");
}

#[test]
fn the_temporary_directory_is_private() {
    each_column(|fx| {
        let outcome = fx.sandbox(&[]).probe(&["temporary-file"]);
        if was_enforced(fx, &WRITE, &outcome) {
            let path = outcome.allowed();
            assert!(fs::remove_file(&path).is_err(), "{path} was left on the host");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn shared_memory_is_private() {
    each_column(|fx| {
        let theirs = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
        set_mode(&theirs, 0o644);
        let theirs = theirs.path().to_str().unwrap();
        let own = format!("{theirs}.own");
        let outcome = fx.sandbox(&[]).probe(&["read", theirs, "+", "write", &own, "x"]);
        assert!(fs::remove_file(&own).is_err(), "{own} was left on the host");
        if was_enforced(fx, &READ, &outcome) {
            assert!(matches!(outcome.answers()[..], [Err(_), Ok(_)]), "{outcome:?}");
            fx.unconfined_probe(&["read", theirs]).allowed();
        }
    });
}

#[test]
fn reading_does_not_let_extended_attributes_change() {
    each_column(|fx| {
        let [file, other] = ["file", "other"].map(|name| fx.write(fx.outside(name), ""));
        let flags = ["--read", &file, "--write", &other, "--require", "fs_write"];
        let outcome = fx.sandbox(&flags).probe(&["setxattr", &file, "+", "setxattr", &other]);
        if was_enforced(fx, &WRITE, &outcome) {
            assert!(rustix::fs::getxattr(&file, "user.probe", &mut [0; 8]).is_err());
            // Before Linux 6.6, tmpfs has no user extended attributes.
            let possible = fx.unconfined_probe(&["setxattr", &file]).status == 0;
            let worked: Vec<_> = outcome.answers().iter().map(Result::is_ok).collect();
            assert_eq!(worked, [false, possible], "{outcome:?}");
        }
    });
}

#[test]
fn a_hidden_directory_shows_no_names() {
    each_column(|fx| {
        fx.write(fx.home("telling-name"), "");
        let list = ["list", &fx.home("")];
        let outcome = fx.sandbox(&[]).probe(&list);
        if was_enforced(fx, &READ, &outcome) {
            assert!(!outcome.answers()[0].as_ref().is_ok_and(|it| it.contains("telling-name")));
            assert!(fx.sandbox(&["--read", "~"]).probe(&list).allowed().contains("telling-name"));
        }
    });
}

#[test]
fn a_glob_may_match_twenty_thousand_files() {
    let (tree, names) = (tempfile::tempdir().unwrap(), 0..20_000);
    let root = tree.path().canonicalize().unwrap();
    set_mode(&root, 0o755);
    let path = |number: u32| format!("{}/{}/{number}.key", root.display(), number / 100);
    for number in names {
        if number % 100 == 0 {
            fs::create_dir(root.join((number / 100).to_string())).unwrap();
        }
        fs::write(path(number), "").unwrap();
    }
    // This file does not match, so the directory cannot be denied as a whole.
    let neighbour = format!("{}/7/plain", root.display());
    fs::write(&neighbour, "").unwrap();
    let (root, keys) = (root.to_str().unwrap(), [0, 750, 19_999].map(path));
    let reads = ["read", &keys[0], "+", "read", &keys[1], "+", "read", &keys[2]];

    each_column(|fx| {
        let glob = format!("{root}/**/*.key");
        let words = [&reads[..], &["+", "read", &neighbour]].concat();
        let outcome = fx.sandbox(&["--read", root, "--deny", &glob]).probe(&words);
        if was_enforced(fx, &CARVE, &outcome) {
            let allowed: Vec<_> = outcome.answers().iter().map(Result::is_ok).collect();
            assert_eq!(allowed, [false, false, false, true], "{outcome:?}");
            fx.sandbox(&["--read", root]).probe(&reads).allowed();
        }
    });
}

#[test]
fn a_grant_does_not_follow_a_symlink_that_a_command_could_have_created() {
    each_column(|fx| {
        let file = fx.write(fx.outside("file"), "kept");
        fx.sandbox(&[]).probe(&["symlink", &fx.outside(""), "cache"]).allowed();
        let append = ["append", &file, "!"];
        fx.sandbox(&["--write", "cache"]).probe(&append).refused("link");
        let why = if fx.column.backend == "kubernetes" { "mounts is missing" } else { "cache" };
        fx.sandbox(&["--mount", "cache:/data:rw"]).probe(&append).refused(why);
        assert_eq!(fx.read(&file).unwrap(), "kept");
        fx.sandbox(&["--write", &fx.outside("")]).probe(&append).allowed();
    });
}

#[test]
fn an_untrusted_symlink_neither_widens_a_grant_nor_removes_a_restriction() {
    each_column(|fx| {
        fx.write(".git/hooks/pre-commit", "code");
        fx.write("data/inner/file", "secret");
        fx.write(fx.home(".ssh/id"), "secret");
        fx.symlink(".git/hooks", "build");
        fx.symlink("data/inner", "docs");
        fx.symlink(&fx.home(".ssh"), "keys");
        for flags in [
            "--write build",
            "--mount build:/out:rw",
            "--workspace-root build",
            "--deny data --read docs",
            "--preset read-only --read keys",
            "--workspace-root keys",
            "--mount-root keys --mount keys:/keys",
            "--mount-root ~ --mount keys:/keys",
        ] {
            let lacks_mounts = fx.column.backend == "kubernetes" && flags.contains("--mount ");
            let why = if lacks_mounts { "mounts is missing" } else { "could have made" };
            let flags: Vec<_> = flags.split(' ').collect();
            fx.sandbox(&flags).probe(&["echo", "ran"]).refused(why);
        }

        // A symlink is followed if that grants nothing more, or if it is the name of a guarded
        // path.
        fx.mkdir("settings");
        fx.symlink("settings", ".vscode");
        let flags = ["--write", "docs", "--read", "build", "--write", ".vscode"];
        let outcome = fx.sandbox(&flags).probe(&["write", ".vscode/new", "x"]);
        if was_enforced(fx, &CARVE, &outcome) {
            outcome.allowed();
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_mount_of_the_root_leaves_proc_out() {
    sandbox_tests::each_column_where(
        |it| matches!(it.backend, "namespaces" | "bubblewrap"),
        |fx| {
            let flags = ["--mount-root", "/", "--mount", "/:/host"];
            let outcome =
                fx.sandbox(&flags).probe(&["list", "/host/usr", "+", "list", "/host/proc"]);
            assert!(matches!(outcome.answers()[..], [Ok(_), Err(_)]), "{outcome:?}");
            fx.sandbox(&["--mount-root", "/", "--mount", "/proc:/p"])
                .probe(&["cwd"])
                .refused("hidden");
        },
    );
}

const POLICY_IS_ELSEWHERE: &str =
    "a policy file is the caller's, and the pod's runner is not told of it";

#[test]
fn policy_files_are_read_only() {
    let attempts =
        "append policy.toml # + append base.toml # + rename policy.toml moved + remove base.toml";
    each_column(|fx| {
        if !fx.skips_in_pod(POLICY_IS_ELSEWHERE) {
            crate::table::check_denied_on(
                fx,
                &CARVE,
                "--policy policy.toml --write policy.toml",
                "",
                attempts,
            );
        }
    });
}

#[test]
fn a_symlink_to_a_policy_file_stays_or_its_loss_is_reported() {
    each_column(|fx| {
        if fx.skips_in_pod(POLICY_IS_ELSEWHERE) {
            return;
        }
        fx.write("base.toml", "version = 1");
        fx.write("file", "");
        fx.symlink("base.toml", "linked.toml");
        let words = ["rename", "file", "linked.toml", "+", "remove", "linked.toml"];
        let flags = ["--policy", "linked.toml", "--require", "fs_carve_outs"];
        let outcome = fx.sandbox(&flags).probe(&words);
        if was_enforced(fx, &CARVE, &outcome) {
            outcome.denied();
            assert_eq!(fx.read("linked.toml").as_deref(), Some("version = 1"));
            fx.sandbox(&[]).probe(&words).allowed();
        } else {
            // A container engine cannot stop a symlink from being replaced, so the runner warns
            // before and after the run.
            fx.sandbox(&flags[..2]).probe(&words).says("was replaced during the run");
        }
    });
}

#[test]
fn a_glob_holds_beneath_a_directory_whose_mode_an_earlier_run_changed() {
    each_column(|fx| {
        fx.write("a/b/.env", "secret");
        let words = ["chmod", "a", "+", "read", "a/b/.env"];
        for mode in [0o000, 0o111, 0o444] {
            set_mode(fx.workspace("a"), mode);
            let outcome = fx.sandbox(&["--deny", "**/.env"]).probe(&words);
            assert_eq!(fx.unconfined_probe(&words).allowed(), "secret");
            if fx.column.is_container() && outcome.status == 125 {
                // A container's init may not search that directory, so it cannot verify the cover.
                outcome.refused("Permission denied");
            } else if was_enforced(fx, &CARVE, &outcome) {
                assert!(outcome.answers()[1].is_err(), "{outcome:?}");
            }
        }
    });
}

#[test]
fn a_new_match_of_a_glob_is_reported_in_an_old_directory() {
    each_column(|fx| {
        fx.write("a/b/old.key", "secret");
        fx.write("c/plain", "");
        // Only a listing that is older than one tick of the clock is used again after the run.
        std::thread::sleep(std::time::Duration::from_millis(20));
        let outcome = fx.sandbox(&["--deny", "**/*.key"]).probe(&["write", "a/b/new.key", "x"]);
        if was_enforced(fx, &CARVE, &outcome) {
            let warnings = outcome.report["warnings"].to_string();
            assert_eq!(warnings.contains("new.key"), outcome.answers()[0].is_ok(), "{outcome:?}");
            assert!(!warnings.contains("old.key"), "{outcome:?}");
        }
    });
}

#[test]
fn a_denied_name_gets_no_placeholder_and_is_reported_if_it_appears() {
    each_column(|fx| {
        let outcome =
            fx.sandbox(&["--deny", "later"]).probe(&["list", ".", "+", "write", "later", "x"]);
        if was_enforced(fx, &CARVE, &outcome) {
            let answers = outcome.answers();
            assert_eq!(answers[0], Ok(String::new()), "{outcome:?}");
            let warned = outcome.report["warnings"].to_string().contains("later");
            assert_eq!((fx.exists("later"), warned), (answers[1].is_ok(), answers[1].is_ok()));
        }
    });
}

#[test]
fn a_git_redirection_is_quarantined_and_reported() {
    each_column(|fx| {
        fx.write(".git/HEAD", "ref: refs/heads/main\n");
        fx.write(".git/config", "");
        let outcome = fx.sandbox(&[]).probe(&["write", ".git/commondir", "../other"]);
        if was_enforced(fx, &CARVE, &outcome) && outcome.answers()[0].is_ok() {
            outcome.says("commondir");
            assert!(!fx.exists(".git/commondir"), "{outcome:?}");
        }
    });
}

#[test]
fn a_denied_file_that_the_host_replaces_is_covered_again_or_the_run_ends() {
    each_column(|fx| {
        fx.write(".env", "old");
        if !enforces(fx, &CARVE, &["--deny", ".env"]) {
            return;
        }
        let words = ["echo", "ready", "+", "pause", "+", "await-unreadable", ".env"];
        let mut running = fx.sandbox(&["--deny", ".env"]).with_probe(&words).start();
        assert_eq!(running.line(), "ok ready");
        fs::rename(fx.write("edited", "new"), fx.workspace(".env")).unwrap();
        running.send("\n");
        let outcome = running.wait();
        if outcome.report["termination"] == "cancelled" {
            outcome.says(".env");
        } else {
            outcome.allowed();
        }
        assert_eq!(fx.sandbox(&[]).probe(&["read", ".env"]).allowed(), "new");
    });
}

#[test]
fn the_scratch_directory_is_all_that_is_writable_and_is_removed() {
    each_column(|fx| {
        let file = fx.write("file", "text");
        let words = ["write", "new", "x", "+", "read", &file, "+", "cwd", "+", "env", "HOME"];
        let outcome =
            fx.sandbox(&["--preset=scratch", "--memory=0", "--cpus=0", "--pids=0"]).probe(&words);
        if was_enforced(fx, &READ, &outcome) {
            let [wrote, read, directory, home] = outcome.answers().try_into().unwrap();
            assert!(wrote.is_ok() && read.is_err() && directory == home, "{outcome:?}");
            assert!(!fx.exists("new"));
            eventually("the directory is gone", || !fx.exists(directory.as_ref().unwrap()));
        }
    });
}

#[test]
fn removing_the_scratch_directory_follows_no_symlink() {
    each_column(|fx| {
        let (file, outside) = (fx.write(fx.outside("file"), "kept"), fx.outside(""));
        let words = format!("mkdir a + symlink {outside} top + symlink {outside} a/deep + cwd");
        let sandbox = fx.sandbox(&["--preset=scratch", "--memory=0", "--cpus=0", "--pids=0"]);
        let temporary = fx.mkdir(fx.path("tmp"));
        sandbox.env("TMPDIR", &temporary).probe(&words.split(' ').collect::<Vec<_>>()).allowed();
        assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
        assert_eq!(fx.read(file).as_deref(), Some("kept"));
    });
}

#[test]
fn starting_in_the_home_grants_nothing_and_says_so() {
    each_column(|fx| {
        let read = ["read", &fx.write(fx.home("notes"), "secret")];
        let outcome = fx.sandbox(&[]).current_dir(fx.home("")).probe(&read);
        if was_enforced(fx, &READ, &outcome) {
            outcome.says("--workspace").denied();
            fx.sandbox(&["--read", "~/notes"]).current_dir(fx.home("")).probe(&read).allowed();
        }
    });
}
