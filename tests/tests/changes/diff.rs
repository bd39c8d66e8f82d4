//! What `diff` prints, to a pipe and to a terminal.

use sandbox_tests::{Fixture, each_user, on_host, sh, tool};

use crate::{assert_tree, each_kind, runner, tree};

/// Runs a line of shell on a terminal, and returns what that shows.
fn on_terminal(fx: &Fixture, line: &str) -> String {
    fx.write(fx.outside("line"), line.replace("RUNNER", fx.runner_path()));
    on_host(fx, "TERM=xterm script -qec 'sh ../outside/line' /dev/null < /dev/null")
}

#[test]
fn git_applies_the_patch() {
    const SET_UP: &str = r#"seq 100 > long; printf 'no end' > open; printf 'a\r\nb\r\n' > dos; touch empty
        echo 0 | tee gone mode swapped 'with space' dir-now; ln -s long link; printf '\0' > binary"#;
    const CHANGES: &str = r#"sed -i '1d; 5s/$/x/; 12d; 20s/^/-- /; 60,62d; $a end' long; printf ' yet' >> open
        printf 'a\r\nc\r\n' > dos; rm gone empty swapped dir-now; chmod +x mode; ln -s open swapped; ln -sf dos link
        mkdir -p dir-now/new; touch dir-now/new/empty; echo 1 | tee 'with space' "$(printf 'odd\t"\377\n.')" é"#;
    if tool("git").is_none() {
        return;
    }
    each_kind(|fx| {
        on_host(fx, SET_UP);
        sh(
            fx,
            &["--stage", "s"],
            &format!("{CHANGES}; printf '\\0\\0' > binary; touch b; seq 2000000 > huge"),
        )
        .exits(0);
        let staged = runner(fx, "diff --stage s");
        for line in [
            "Binary files a/binary and b/binary differ (1B -> 2B)\n",
            "Large files /dev/null and b/huge differ (14.2M)\n",
        ] {
            assert!(staged.exits(0).stdout.contains(line), "{staged:?}");
        }
        sh(fx, &["--checkpoint"], &format!("{CHANGES}; touch b")).exits(0);
        let (after, in_place) = (tree(fx), runner(fx, "diff"));
        assert!(runner(fx, "diff --stat").exits(0).stdout.contains("modified long  "));
        for patch in [staged, in_place] {
            runner(fx, "undo --force --to 1").exits(0);
            fx.write(fx.outside("patch"), &patch.stdout_bytes);
            on_host(fx, "git apply --whitespace=nowarn ../outside/patch");
            assert_tree(fx, &after, "git apply");
        }
    });
}

#[test]
fn it_points_out_what_would_run_outside() {
    each_user(|fx| {
        let script = "mkdir -p .github/workflows src; touch .github/workflows/ci.yml build.rs src/a.rs x; chmod +x x; ln -s /etc up";
        sh(fx, &["--checkpoint"], script).exits(0);
        let diff = runner(fx, "diff");
        diff.says("ci.yml runs in CI")
            .says("build.rs runs in a build")
            .says("x is newly executable")
            .says("up is a symlink that leads out");
        assert!(!diff.stderr.contains("a.rs"));
    });
}

#[test]
fn a_terminal_gets_a_summary_colour_and_a_pager_and_no_control_character() {
    if tool("script").is_none() {
        return;
    }
    each_user(|fx| {
        let hostile =
            r#"printf 'a\033]0;title\007\302\233\342\200\256\n' > "$(printf 'n\033[2J\302\233')""#;
        fx.write("hostile.sh", hostile);
        let summary = on_terminal(fx, "RUNNER --checkpoint -- sh hostile.sh");
        assert!(summary.contains("1 added; see it with `sandbox-runner diff`"), "{summary}");
        assert_eq!(sh(fx, &["--stage", "quiet"], "touch a").stderr, "");
        assert!(
            on_terminal(fx, "RUNNER --stage s -- touch a")
                .contains("`sandbox-runner stage apply s`")
        );

        let paged = on_terminal(fx, "PAGER='sed s/^/paged:/' RUNNER diff");
        assert!(
            paged.contains("paged:\x1b[32m+a\\u{1b}]0;title\\u{7}\\u{9b}\\u{202e}\x1b[m"),
            "{paged:?}"
        );
        // A pager that a command could have planted is passed over.
        on_host(fx, "printf '#!/bin/sh\\ntouch ../outside/ran' > less; chmod +x less");
        on_terminal(fx, "PAGER=less PATH=$PWD RUNNER diff");
        assert!(!fx.exists(fx.outside("ran")));
        for words in ["diff", "diff --stat", "diff --json", "undo --list", "undo"] {
            let shown = on_terminal(fx, &format!("NO_COLOR=1 PAGER=cat RUNNER {words}"));
            assert!(
                !shown.is_empty() && !shown.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
                "{shown:?}"
            );
        }
    });
}
