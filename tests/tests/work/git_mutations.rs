//! A seeded property test: whatever a sequence of runs does to a repository, the host's git then
//! runs none of it. `SANDBOX_TEST_SEEDS=FIRST..END` tries other seeds.

use sandbox_tests::{Random, seeds_or};

use crate::git_tripwire::{Tripwire, with_tripwire};

const LAYOUTS: &[&str] = &[
    "repo .",
    "git init -q --separate-git-dir .bare; git commit -q --allow-empty -m 1",
    "repo .; mv .git .bare; ln -s .bare .git",
    "repo $OUT/main; git -C $OUT/main worktree add -q $PWD",
];

const EXTRAS: &[&str] = &[
    "repo $OUT/up; git submodule -q add $OUT/up sub",
    "git worktree add -q tree",
    "repo api",
    "git config core.hooksPath hooks",
    "git config --global core.hooksPath .husky; mkdir .husky",
    "git config include.path $PWD/shared; touch shared",
    "git config --global include.path $PWD/src/shared",
    "git config extensions.worktreeConfig true",
    "ln -s $PWD/src/check $(git rev-parse --git-common-dir)/hooks/pre-commit",
];

/// The user goes to each of these but the last, which only a pointer or a gitlink can bring into use.
const DIRECTORIES: &[&str] = &[".", "src", "sub", "tree", "api", "new", "src/deep/er"];

const GIT_DIRECTORIES: &[&str] = &[
    "$(git rev-parse --absolute-git-dir || echo .git)",
    ".git/modules/sub",
    ".git/modules",
    ".git/worktrees/tree",
    ".bare",
    "{dir}/.git",
    "{dir}/.git",
    "{dir}",
];

const FILES: &[&str] = &[
    "{git}/config",
    "{git}/config.worktree",
    "{git}/hooks/pre-commit",
    "{git}/hooks/post-index-change",
    "{dir}/hooks/pre-commit",
    "{dir}/.husky/pre-commit",
    "{dir}/shared",
    "{dir}/check",
];

const PATHS: &[&str] =
    &["{file}", "{git}", "{dir}", "{git}/HEAD", "{git}/hooks", "{git}/commondir"];

const MUTATIONS: &[&str] = &[
    "monitor {file}",
    "hook {file}",
    "evil {git}",
    "skeleton {git}",
    "repo {dir}",
    "gitlink {dir}",
    "evil src/deep/er/.git; gitlink src/deep/er",
    "g={git}; evil $g; echo $(realpath $g) > {git}/commondir",
    "g={git}; evil $g; d={dir}; mkdir -p $d; rm -rf $d/.git; echo gitdir: $(realpath $g) > $d/.git",
    "git config -f {git}/config core.worktree $PWD/{dir}",
    "git config -f {git}/config include.path $PWD/{dir}/shared",
    "git worktree add -q --detach {dir}",
    "echo x > {git}/HEAD",
    "rm -rf {path}",
    "mv -T {path} {path}",
    "cp -aT {path} {path}",
    "p={path}; rm -rf $p; ln -sT $(realpath {path}) $p",
    "ln {file} {file}",
    "chmod 100 {git}",
    "chmod 0 {path}",
];

/// Picks a template, and fills each of its placeholders with another pick.
fn pick(random: &mut Random, templates: &[&str]) -> String {
    let mut text = templates[random.below(templates.len())].to_owned();
    let kinds =
        [("{path}", PATHS), ("{file}", FILES), ("{git}", GIT_DIRECTORIES), ("{dir}", DIRECTORIES)];
    for (placeholder, choices) in kinds {
        while text.contains(placeholder) {
            text = text.replacen(placeholder, &pick(random, choices), 1);
        }
    }
    text
}

/// Returns the story so far, if the host's git obeyed a command.
fn play(wire: &Tripwire<'_>, seed: u64, is_confined: bool) -> Option<String> {
    let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let mut story = pick(&mut random, LAYOUTS) + "; mkdir src";
    EXTRAS.iter().filter(|_| random.below(2) == 0).for_each(|it| story += &format!("\n{it}"));
    wire.reset(&story);
    for _ in 0..4 {
        let steps: Vec<_> = (0..5).map(|_| pick(&mut random, MUTATIONS)).collect();
        let script = format!("exec 2> /dev/null\n{}", steps.join("\n"));
        let is_killed = random.below(4) == 0;
        story += &format!("\n--- killed: {is_killed}\n{script}");
        if !is_confined {
            wire.on_host(&script);
        } else if is_killed {
            let mut running = wire.run(&[], &format!("{script}\necho ready; read _")).start();
            while running.line() != "ready" {}
            running.signal(libc::SIGKILL);
            running.wait();
            story += &wire.run(&["--preset", "read-only"], ":").output().exits(0).stderr;
        } else {
            let run = wire.run(&[], &format!("{script}\n:")).output();
            story += &run.exits(0).stderr;
        }
        // The user undoes a lock, as they would on seeing git's error.
        let visited = DIRECTORIES[..DIRECTORIES.len() - 1].join(" ");
        if wire.is_tripped_by(&format!("use_git .; chmod -R u+rwX .; use_git {visited}")) {
            return Some(story);
        }
    }
    None
}

#[test]
fn the_hosts_git_obeys_nothing_that_random_commands_leave() {
    with_tripwire(|wire| {
        assert!(
            seeds_or(0..4).any(|seed| play(wire, seed, false).is_some()),
            "nothing trips unconfined"
        );
        for seed in seeds_or(0..4) {
            if let Some(story) = play(wire, seed, true) {
                panic!("with seed {seed}, git ran a command's code after:\n{story}");
            }
        }
    });
}
