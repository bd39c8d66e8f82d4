//! Random changes: `undo` restores the tree exactly, and `apply` gives what the same commands give in place.

use sandbox_tests::{Column, Fixture, Random, each_confining, on_host, seeds_or};

use crate::{assert_tree, runner, tree};

const NAMES: [&str; 7] =
    ["a", "b", "c", "'d e'", "-f", r#""$(printf 'x\377\033[2J\ny')""#, "'caf\u{e9}'"];

/// Makes random scripts.
struct Scripts(Random);

impl Scripts {
    fn path(&mut self) -> String {
        let depth = 1 + self.0.below(5) / 2;
        (0..depth)
            .fold(".".into(), |path, _| format!("{path}/{}", NAMES[self.0.below(NAMES.len())]))
    }

    /// Commands that may fail. None writes through a symlink or to a FIFO, so each stays in the workspace.
    fn script(&mut self, length: usize, may_link: bool) -> String {
        let mut script =
            String::from("put() { [ -f \"$1\" ] || [ ! -e \"$1\" ] && [ ! -L \"$1\" ]; }\n");
        for _ in 0..length {
            let (one, other, number) = (self.path(), self.path(), self.0.below(1000));
            let mode = ["000", "100", "444", "500", "600", "700", "755", "1777"][self.0.below(8)];
            script += &match self.0.below(15) {
                0..=2 => format!("mkdir -p {one}"),
                3..=5 => format!("put {one} && echo {number} >> {one}"),
                6 => format!("rm -rf {one}; put {one} && echo {number} > {one}"),
                7 => format!("rm -rf {one}; mkdir {one} && echo {number} > {one}/a"),
                8 => format!("rm -rf {one}; ln -s nowhere/{number} {one}"),
                9 => format!("mv -T {one} {other}"),
                10 => format!("chmod {mode} {one}"),
                11 => format!("rm -f {one}; mkfifo {one}"),
                12 => {
                    format!("put {one} && truncate -s {}M {one} && echo end >> {one}", 8 + number)
                }
                13 if may_link => format!("put {one} && ln -T {one} {other}"),
                13 => format!("rm -rf {one}"),
                _ => format!("mkdir -p {one}/{}", "n/".repeat(40)),
            };
            script += "\n";
        }
        script + "true"
    }
}

fn seeds(fx: &Fixture) -> std::ops::Range<u64> {
    // Each column and user has seeds of its own.
    let first = 100 * fx.column.name.len() as u64 + u64::from(fx.user.is_root()) * 50;
    seeds_or(first..first + if fx.column.has_image() { 1 } else { 2 })
}

fn check(fx: &Fixture, has_stages: bool) {
    for seed in seeds(fx) {
        let mut random = Scripts(Random(seed));
        on_host(fx, "chmod -R u+rwx .; find . -mindepth 1 -delete");
        // A stage parts the hard links that the workspace has.
        on_host(fx, &format!("set +e; {}", random.script(50, false)));
        let (script, before) = (random.script(40, true), tree(fx));
        let run = |flags: &[&str]| _ = fx.sandbox(flags).run(&["sh", "-c", &script]).exits(0);
        let when = |step: &str| format!("seed {seed}, after {step} of\n{script}");

        run(&["--checkpoint"]);
        let after = tree(fx);
        assert_ne!(before, after);
        runner(fx, "diff").exits(0);
        let left = runner(fx, "undo --json").exits(0).json();
        assert_tree(fx, &before, &when("undo"));
        fx.runner(&["undo", "--to", left["checkpoint"].as_str().unwrap()]).output().exits(0);
        assert_tree(fx, &after, &when("undo --to"));
        runner(fx, "undo").exits(0);
        if !has_stages {
            continue;
        }
        run(&["--stage", "first"]);
        for words in ["stage fork first second", "stage discard first", "diff --stage second"] {
            runner(fx, words).exits(0);
        }
        assert_tree(fx, &before, &when("a staged run"));
        runner(fx, "stage apply second").exits(0);
        assert_tree(fx, &after, &when("apply"));
        runner(fx, "undo").exits(0);
        assert_tree(fx, &before, &when("undo of apply"));
    }
    on_host(fx, "chmod -R u+rwx .");
}

#[test]
fn undo_restores_the_tree_and_apply_gives_what_running_in_place_gives() {
    each_confining(|fx| check(fx, true));
}

#[test]
fn undo_restores_the_tree_on_the_host_backend() {
    Column::HOST.each_user(|fx| check(fx, false));
}

#[test]
fn a_session_takes_back_each_of_its_commands() {
    sandbox_tests::each_user(|fx| {
        let (session, mut random) =
            (fx.session(&["--checkpoint"]), Scripts(Random(seeds(fx).start)));
        let mut states = vec![tree(fx)];
        for _ in 0..12 {
            session.exec(&[]).run(&["sh", "-c", &random.script(8, true)]).exits(0);
            states.push(tree(fx));
        }
        for (index, state) in states.iter().enumerate().rev().skip(1) {
            runner(fx, "undo").exits(0);
            assert_tree(fx, state, &format!("undo of command {index}"));
        }
    });
}
