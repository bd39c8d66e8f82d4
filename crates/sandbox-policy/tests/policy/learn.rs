//! Learning a policy from uses of a made-up tree of files.

use std::collections::BTreeMap;
use std::path::Path;

use sandbox_policy::learn::{Draft, Learner, Usage, Usage::*};
use sandbox_policy::{Places, Policy, Preset};

fn learner() -> Learner {
    let mut places = Places::default();
    places.home = Some("/home/u".into());
    places.workspaces = vec!["/home/u/code/app".into()];
    Learner::new(Preset::Workspace, places, ["/home/u/code/app".into()])
}

/// `files` are below the home, with spaces between them.
fn finish(learner: &Learner, files: &str) -> Draft {
    let draft = learner.finish(|directory| {
        let mut names = BTreeMap::new();
        for file in files.split(' ').map(|it| Path::new("/home/u").join(it)) {
            let mut rest = file.strip_prefix(directory).unwrap_or(Path::new("")).iter();
            names.extend(rest.next().map(|name| (name.to_owned(), rest.next().is_some())));
        }
        (!names.is_empty()).then(|| names.into_iter().collect())
    });
    assert_eq!(Policy::from_toml(&draft.to_string()).as_ref(), Ok(draft.policy()), "{draft}");
    draft
}

/// `expected` has `r`, `w`, `d` or `#` before each path that is read, written, denied or undecided.
#[track_caller]
fn check(files: &str, uses: &[(Usage, &str)], expected: &str) {
    let mut learner = learner();
    for (usage, paths) in uses {
        paths.split(' ').for_each(|it| learner.path(&Path::new("/home/u").join(it), *usage));
    }
    let draft = finish(&learner, files);
    let all = &draft.policy().filesystem;
    let lists = [("r", &all.read), ("w", &all.write), ("d", &all.deny), ("dw", &all.deny_write)];
    let granted = lists.iter().flat_map(|(mark, paths)| {
        paths.iter().map(move |path| format!("{mark} {}", path.display()))
    });
    let found: Vec<_> = granted.chain(draft.undecided().map(|it| format!("# {}", it.0))).collect();
    assert_eq!(found.join(", "), expected);
}

#[test]
fn reads_fold_to_directories_but_never_over_an_unused_one() {
    check("d/a d/b d/c other/x", &[(Read, "d/a d/b")], "r ~/d");
    check("d/a d/b d/c", &[(Read, "d/a")], "r ~/d/a");
    check("d/a d/b d/private/x", &[(Read, "d/a d/b")], "r ~/d/a, r ~/d/b");
    check("d/1/a d/2/a d/3/a", &[(Read, "d/1/a d/2/a d/3/a")], "r ~/d");
    check("d/1/a d/2/a d/3/a", &[(Read, "d/1/a d/2/a")], "r ~/d/1, r ~/d/2");
    check("a b c", &[(Read, "a b c")], "r ~/a, r ~/b, r ~/c");
    check(
        ".config/t/a .config/u/a",
        &[(Read, ".config/t/a .config/u/a")],
        "r ~/.config/t, r ~/.config/u",
    );
    check("d/a d/private/x", &[(Read, "d d/a"), (Look, "d/private")], "r ~/d, d ~/d/private");
    check("d/a e/a", &[(Look, "d d/a e")], "r ~/d, # ~/e");
    check("code/app/x code/other/x", &[(Read, "code")], "# ~/code");
}

#[test]
fn a_package_is_granted_whole_less_its_secrets() {
    let files =
        "code/lib/Cargo.toml code/lib/src/lib.rs code/lib/tests/t.rs code/lib/.env code/other/x";
    let uses = [(Read, "code/lib/Cargo.toml code/lib/src/lib.rs")];
    check(files, &uses, "r ~/code/lib, d ~/code/lib/.env");
}

#[test]
fn writes_get_the_least_that_lets_them_happen_again() {
    check("d/log d/other", &[(Write, "d/log")], "w ~/d/log");
    check("d/new d/private/x", &[(Create, "d/new"), (Read, "d/new")], "w ~/d, d ~/d/private");
    check("d/out/x d/private/x", &[(Create, "d/out")], "w ~/d/out");
    check("d/state", &[(Create, "d/tmp"), (Replace, "d/tmp d/state")], "w ~/d");
    check(".cache/tool/x", &[(Create, ".cache .cache/tool")], "w ~/.cache/tool");
    check("result", &[(Create, "result")], "w ~/result");
    check("result", &[(Replace, "result")], "# ~");
    check("code/app/out/x code/app/src/x", &[(Create, "code/app/out")], "w out");
    check("code/app/~/x code/app/src/x", &[(Create, "code/app/~")], "w ./~");
    check("code/app/new code/app/src/x", &[(Create, "code/app/new")], "w ., dw src");
}

#[test]
fn what_is_sensitive_is_left_to_the_user() {
    check("d/a d/b d/.env", &[(Read, "d/a d/b d/.env")], "r ~/d/a, r ~/d/b, # ~/d/.env");
    check(".bashrc", &[(Write, ".bashrc")], "# ~/.bashrc");
    check(".local/bin/x", &[(Create, ".local/bin/x")], "# ~/.local/bin/x");
    check("code/app/.git/config", &[(Replace, "code/app/.git/config")], "# .git/config");
    check("d/server.sock", &[(Connect, "d/server.sock")], "# ~/d/server.sock");
}

#[test]
fn a_name_stays_text() {
    let hostile = "d/\n]\nwrite=[\"x\"]\x1b";
    check(hostile, &[(Read, hostile)], "r ~/d");
    check("q\"uo\\te", &[(Read, "q\"uo\\te")], "r ~/q\"uo\\te");
    check("\n/.env", &[(Read, "\n/.env")], "# ~/\\n/.env");
    check("d/new d/[x]/y", &[(Create, "d/new")], "w ~/d/new");
}

#[test]
fn the_file_has_the_hosts_and_says_why_it_withholds() {
    let mut learner = learner();
    for (host, port, address) in [
        ("example.com", 443, None),
        ("example.com", 80, None),
        ("index.example.com", 8080, Some("10.0.0.7")),
        ("localhost", 5432, Some("127.0.0.1")),
        ("169.254.169.254", 80, None),
    ] {
        learner.host(&host.parse().unwrap(), port, address.map(|it| it.parse().unwrap()));
    }
    learner.sensitive_path("/home/u/.aws/config".as_ref(), Read, "credentials");
    assert_eq!(finish(&learner, "").to_string(), include_str!("../fixtures/learnt.toml"));
}
