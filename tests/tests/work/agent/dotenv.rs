//! Which `.env` files are masked, and that the masks break no tool.

use sandbox_tests::on_host;

use super::{agent, output, shell};
use crate::git::with_git;
use crate::with_tools;

#[test]
fn loaders_git_and_tar_work_and_get_no_secret() {
    with_git(|fx| {
        on_host(fx, "git init -q; mkdir -p a/b; echo KEY=s3cret | tee .env a/b/.env.production");
        fx.write(".gitignore", ".env*\n");
        let script = ". ./.env; test -f .env -a ! -s .env; git add -A; git commit -qm 1
            tar cf /tmp/all.tar .; cp -r a /tmp/a; grep -rl s3cret . /tmp/all.tar /tmp/a || echo none";
        let outcome = shell(agent(fx, &[]), script);
        assert_eq!((&*outcome.exits(0).stdout, &*outcome.stderr), ("none\n", ""));
        shell(agent(fx, &[]), "echo A=1 >> .env").says("--write").says("is masked");
        assert_eq!(fx.read(".env").unwrap(), "KEY=s3cret\n");
        output(fx, &["--write", ".env"], "echo A=1 >> .env");
        assert_eq!(output(fx, &[], "cat .env"), "");
    });
}

#[test]
fn examples_and_what_git_holds_are_shown() {
    with_git(|fx| {
        on_host(
            fx,
            "git init -q; mkdir sub; echo 1 > .env.example; echo 2 > .env.local.template
            echo 3 > .env.test; echo 4 > sub/.env; cp .env.example .env; echo 5 > .envoy
            git add .env.test sub; git commit -qm 1",
        );
        let all = "cat .env.example .env.local.template .env.test sub/.env .env .envoy | xargs";
        assert_eq!(output(fx, &[], all), "1 2 3 4 1 5");
        on_host(fx, "echo s3cret | tee -a .env.test sub/.env .env");
        assert_eq!(output(fx, &[], all), "1 2 5");
    });
}

#[test]
fn a_tracked_file_is_never_committed_empty_in_silence() {
    with_git(|fx| {
        on_host(
            fx,
            "git init -q; echo A= > .env; git add .; git commit -qm 1; echo A=s3cret > .env",
        );
        let outcome = shell(agent(fx, &[]), "git commit -qam 2");
        outcome.exits(0).says("has recorded the masked").says("git restore --staged");
        assert_eq!(fx.read(".env").unwrap(), "A=s3cret\n");
    });
}

#[test]
fn what_a_command_wrote_is_its_own_until_the_host_changes_it() {
    with_tools(&[], |fx| {
        output(fx, &[], "echo A=1 > .env");
        assert_eq!(output(fx, &[], "echo B=2 >> .env; xargs < .env"), "A=1 B=2");
        assert_eq!(output(fx, &[], "xargs < .env"), "A=1 B=2");
        // The size and the modification time stay as they were.
        on_host(
            fx,
            "cp -p .env ../outside/; printf 'A=1\\nB=3\\n' > .env; touch -r ../outside/.env .env",
        );
        assert_eq!(output(fx, &[], "cat .env"), "");
    });
}

#[test]
fn a_command_cannot_hide_a_later_secret_from_the_search() {
    with_git(|fx| {
        on_host(fx, "git init -q");
        let tag = "echo 'Signature: 8a477f597d28d172789f06886806bc55' >";
        output(
            fx,
            &[],
            &format!("mkdir tagged locked real; {tag} tagged/CACHEDIR.TAG; ln -s real/keys .env"),
        );
        on_host(fx, "echo s3cret | tee tagged/.env locked/.env .env");
        let read = "chmod 700 locked || true; cat tagged/.env locked/.env .env real/keys || true";
        for mode in ["700", "400", "100", "0"] {
            output(fx, &[], &format!("chmod {mode} locked"));
            assert_eq!(output(fx, &[], read), "", "{mode}");
            on_host(fx, "chmod 700 locked");
        }
        assert_eq!(crate::inside(fx, &[], read), ["s3cret"; 4].join("\n"));
    });
}

#[test]
fn a_mask_that_is_in_the_way_is_named() {
    with_git(|fx| {
        let project = "git init -q; mkdir app; echo 1 | tee a app/.env; git add .; git commit -qm 1
            echo s3cret > app/.env";
        on_host(fx, project);
        let scripts = [
            "git reset --hard",
            "git mv app b",
            "mv app b",
            "rm -rf app",
            "git stash -u",
            "git stash",
        ];
        for script in scripts {
            let outcome = shell(agent(fx, &[]), script);
            assert_ne!(outcome.says("app/.env is masked; if the command had to").status, 0);
            on_host(fx, "git reset -q");
        }
        let stash = "git stash push -- ':(top,exclude)app/.env'";
        shell(agent(fx, &[]), "git stash").says(stash);
        let script =
            format!("git reset -q; echo 2 > a; {stash} >&2; cat a; git stash pop -q; cat a");
        assert_eq!(output(fx, &[], &script), "1\n2");

        on_host(fx, "git rm -qf --cached app/.env; git commit -qm 2");
        shell(agent(fx, &[]), "git clean -fd").says("app/.env is masked");
        assert!(!shell(agent(fx, &[]), "git switch absent").stderr.contains("masked"));
        assert_eq!(fx.read("app/.env").unwrap(), "s3cret\n");
    });
}
