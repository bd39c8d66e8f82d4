//! The private home, and the `state` command that lists and resets it.

use sandbox_tests::on_host;

use super::{agent, output, shell};
use crate::{inside, with_tools};

#[test]
fn toolchains_show_in_the_home_and_nothing_reaches_the_real_one() {
    with_tools(&[], |fx| {
        fx.write(fx.home(".local/bin/old"), "#!/bin/sh\necho old\n");
        fx.write(fx.home(".nvm/nvm.sh"), "echo nvm\n");
        fx.write(fx.home(".ssh/id"), "s3cret");
        on_host(fx, "chmod +x ~/.local/bin/old");
        let listing =
            || on_host(fx, "cd; find . -name state -prune -o -name .cache -prune -o -print | sort");
        let (before, path) = (listing(), format!("{}:/usr/bin:/bin", fx.home(".local/bin")));
        let run = |script| {
            shell(agent(fx, &[]).env("PATH", &path).env("XDG_CONFIG_HOME", fx.home("c")), script)
        };
        run("sed s/old/new/ ~/.local/bin/old > ~/.local/bin/new; chmod +x ~/.local/bin/new
            mkdir -p ${XDG_CONFIG_HOME:-~/.config}/tool; echo 'echo rc' > ~/.bashrc")
        .exits(0);
        let outcome =
            run("old; new; . ~/.nvm/nvm.sh; . ~/.bashrc; test ! -e ~/.ssh/id -a -d ~/.config/tool");
        assert_eq!(outcome.exits(0).stdout, "old\nnew\nnvm\nrc\n");
        assert_ne!(run("echo x >> ~/.nvm/nvm.sh").status, 0);
        assert_eq!(listing(), before);
    });
}

#[test]
fn the_runner_follows_no_symlink_that_a_command_left_in_the_home() {
    with_tools(&[], |fx| {
        let plant = format!("ln -s {0} ~/.config; ln -s {0}/file ~/.npmrc", fx.outside(""));
        output(fx, &[], &plant);
        fx.write(fx.home(".config/pip/pip.conf"), "[global]\ntimeout = 5\n");
        fx.write(fx.home(".npmrc"), "fund=false\n");
        let outcome = shell(agent(fx, &[]), "cat ~/.npmrc");
        assert_eq!(outcome.exits(0).says("state clean").stdout, "fund=false\n");
        assert_eq!(on_host(fx, "ls -A ../outside"), "");
        fx.runner(&["state", "clean"]).output().exits(0);
        assert!(output(fx, &[], "cat ~/.config/pip/pip.conf").contains("timeout"));
    });
}

#[test]
fn a_granted_directory_is_found_through_a_redirected_variable_only_while_it_is_granted() {
    with_tools(&[], |fx| {
        fx.write(fx.home(".cache/browsers/one"), "binary");
        let read = "cat ${XDG_CACHE_HOME:-~/.cache}/browsers/one || echo absent";
        for preset in ["workspace", "agent"] {
            // The first run with a network gives the workspace a lasting cache.
            for network in [&[][..], &["--allow-host", "a.test"], &[]] {
                let flags = [&["--preset", preset], network].concat();
                let granted = [&flags[..], &["--read", "~/.cache/browsers"]].concat();
                assert_eq!(inside(fx, &granted, read), "binary", "{granted:?}");
                assert_eq!(inside(fx, &flags, read), "absent", "{flags:?}");
            }
        }
    });
}

#[test]
fn state_lists_homes_and_caches_and_resets_those_of_one_workspace() {
    with_tools(&[], |fx| {
        let list = || fx.runner(&["state", "--json"]).output().exits(0).json();
        assert_eq!(list()["workspaces"], serde_json::json!([]));
        let other = || agent(fx, &[]).current_dir(fx.outside(""));
        let fill =
            "head -c 5000 /dev/zero > ~/big; mkdir ~/locked; touch ~/locked/f; chmod 0 ~/locked";
        output(
            fx,
            &["--allow-host", "a.test"],
            &format!("{fill}; ln -s {} ~/link", fx.workspace("")),
        );
        shell(other(), fill).exits(0);
        fx.write("mine", "text");

        let listed = list();
        let own = &listed["workspaces"][1];
        assert_eq!(
            (&listed["schema"], &own["path"]),
            (&"sandbox-state-v1".into(), &fx.workspace("").into())
        );
        assert!(
            own["home"]["bytes"].as_u64().unwrap() >= 5000 && own["caches"][0].is_object(),
            "{listed}"
        );
        assert!(fx.runner(&["state"]).output().stdout.contains(&fx.outside("")));

        let mut live = agent(fx, &[]).with_probe(&["echo", "up", "+", "pause"]).start();
        live.line();
        let clean = || fx.runner(&["state", "clean", "--workspace", "."]).output();
        clean().exits(125).says("a run is using it");
        live.wait().exits(0);
        clean().exits(0);
        assert_eq!(output(fx, &[], "ls ~"), "");
        shell(other(), "test -s ~/big").exits(0);
        assert!(fx.exists("mine"));
    });
}

#[test]
fn changes_to_a_config_outlast_a_run_that_is_granted_the_real_file() {
    with_tools(&["git"], |fx| {
        fx.write(fx.home(".gitconfig"), "[user]\nname = Host\n");
        output(fx, &[], "git config --global user.name Own");
        let name = "git config user.name";
        for _ in 0..2 {
            assert_eq!(output(fx, &["--read", "~/.gitconfig"], name), "Host");
        }
        assert_eq!(output(fx, &[], name), "Own");
    });
}

#[test]
fn a_clone_that_loses_a_url_through_the_home_has_that_key_named() {
    with_tools(&["git"], |fx| {
        on_host(fx, "git init -q --bare ~/remotes/x.git");
        let clone = |from: &str| {
            shell(agent(fx, &["--read", "~/remotes"]), &format!("git clone -q {from}"))
        };
        clone("~/remotes/x.git one").exits(0).says("without remote.origin.url");
        let url = fx.home("remotes/x.git");
        clone(&format!("{url} two")).exits(0);
        assert_eq!(on_host(fx, "git -C two config remote.origin.url"), url);
    });
}
