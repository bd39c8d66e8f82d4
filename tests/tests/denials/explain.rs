//! `explain --path` and `--host` say what a run then does.

use sandbox_tests::each_user;

use crate::{each_auditing_backend, has_mounts};

#[test]
fn the_answer_for_a_path_matches_what_the_kernel_does() {
    each_auditing_backend(|fx| {
        let (shown, hidden) =
            (fx.write(fx.outside("shown"), ""), fx.write(fx.outside("hidden"), ""));
        let mut flags = vec!["--read", &shown, "--deny", "**/.env"];
        let mut paths = vec![
            fx.write("file", ""),
            fx.write("sub/.env", ""),
            fx.write(".git/config", ""),
            fx.write(fx.home(".ssh/key"), ""),
            fx.symlink(&hidden, "to-hidden"),
            fx.symlink(&shown, "to-shown"),
            fx.symlink(&shown, fx.home("hidden-link")),
            "../outside/shown".into(),
            "/dev/null".into(),
            hidden,
        ];
        if has_mounts(fx) {
            fx.write("sub/data", "");
            flags.extend(["--mount", "sub:/mounted/here"]);
            paths.extend(["data", ".env"].map(|name| format!("/mounted/here/{name}")));
        }
        let asked = paths.iter().flat_map(|path| ["--path", path]);
        let said = fx.subcommand("explain", &flags).args(["--json"]).args(asked).output().json();
        let attempts: Vec<_> = paths
            .iter()
            .flat_map(|path| ["+", "open-read", path, "+", "open-write", path])
            .collect();
        let done = fx.sandbox(&flags).probe(&attempts[1..]).answers();
        for (at, path) in paths.iter().enumerate() {
            let access = match (done[2 * at].is_ok(), done[2 * at + 1].is_ok()) {
                (true, true) => "write",
                (true, false) => "read",
                (false, _) => "none",
            };
            assert_eq!(said["paths"][at]["access"], access, "{path}: {said:#}");
        }
    });
}

#[test]
fn answers_name_the_rule_and_the_flag() {
    each_user(|fx| {
        let notes = fx.write(fx.home("notes"), "");
        let asked = "--read ~ --allow-host *.example.com --deny-host ads.example.com --path ~/notes \
                     --host www.example.com --host ads.example.com --host www.example.com:22";
        let outcome = fx.subcommand("explain", &[]).args(asked.split(' ')).output();
        let expected = [
            &format!(
                "{notes}: read-only (filesystem.read \"~\" in the flags); `--write {notes}` would allow writing"
            ),
            "www.example.com:443: allowed (network.allow has *.example.com)",
            "ads.example.com:443: denied (network.deny has ads.example.com)",
            "www.example.com:22: denied (not in network.allow); `--allow-host www.example.com:22` would allow it",
        ];
        assert_eq!(outcome.exits(0).stdout.lines().collect::<Vec<_>>(), expected);
        for bad in ["*.example.com", "example.com:*", "https://example.com/", ""] {
            fx.subcommand("explain", &["--host", bad]).output().refused("--host");
        }
    });
}
