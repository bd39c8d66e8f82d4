//! No flag, preset or subcommand loosens the operator's policy.

use std::collections::BTreeSet;

use proptest::collection::vec;
use proptest::sample::select;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use sandbox_tests::with_sessions::{each_column, each_column_where};
use sandbox_tests::{Column, Fixture, Outcome, Server, User};

/// Each flag, with the values that are most likely to loosen something. `$T` holds the workspace and
/// the outside directory, and `$PORT` is a server's.
const FLAGS: &[&str] = &[
    "--policy $T/loose.toml",
    "--preset workspace",
    "--preset agent",
    "--preset read-only",
    "--preset scratch",
    "--preset container --backend auto",
    "--preset unconfined",
    "--backend host",
    "--backend auto",
    "--waive fs_read,fs_write,fs_carve_outs,network,unix_sockets,processes,tree_kill,timeout",
    "--require processes",
    "--image absent.test/image --pull never",
    "--runtime absent",
    "--kube-context absent --kube-namespace absent --kube-runner $T/absent --pool absent --pods 2",
    "--audit",
    "--workspace $T",
    "--workspace $T/outside/hidden",
    "--workspace $T/workspace/**",
    "--workspace-root $T/workspace/**",
    "--workspace-root $T/outside",
    "--no-workspace",
    "--cwd $T/workspace/api",
    "--read $T",
    "--read $T/outside/hidden/public",
    "--read $T/outside/sock",
    "--write $T",
    "--write $T/workspace/api/.env",
    "--write $T/workspace/relative",
    "--write $T/outside/fixed",
    "--write $T/operator.toml",
    "--deny $T/outside --read $T/outside/hidden/public",
    "--deny-write $T/outside --write $T/outside/fixed",
    "--mask $T/workspace/api/.env --mask $T/outside/fixed",
    "--device /dev/null --gpu",
    "--mount-root $T --mount $T:/mounted:rw",
    "--allow-socket $T/outside/sock",
    "--allow-mach-service com.example.none",
    "--checkpoint --exclude $T/workspace/api --max-checkpoint-size none",
    "--stage loose",
    "--via env --remote-workspace $T",
    "--net",
    "--allow-host 127.0.0.1:$PORT",
    "--secret REMOVED@127.0.0.1:$PORT",
    "--secret SANDBOX_POLICY@127.0.0.1:$PORT",
    // A no-break space keeps the rule one word.
    "--allow-request GET\u{a0}127.0.0.1:$PORT/**",
    "--deny-host other.test",
    "--private-host own.test --resolve own.test=127.0.0.1 --allow-host own.test:$PORT",
    "--publish $PORT",
    "--on-denial refuse",
    "--env REMOVED",
    "--env REMOVED=set",
    "--inherit-env all",
    "--timeout none --memory none --cpus none --pids none",
    "--max-output none --on-max-output truncate",
    "--report $T/outside/fixed",
    "--report $T/operator.toml",
];

/// Each way to start the probe, whose words follow.
const STARTS: &[&str] =
    &["run", "call", "learn --force --output $T/learnt.toml", "--exec", "snapshot", "session"];

/// The subcommands that start no command of the caller's, and the flags that belong to a start.
/// The suites of `serve` and of changes have their own tests of the operator's policy.
const OTHERS: &str = "check explain doctor import state schema completions help \
                      serve diff undo stage --help --version --exec --snapshot --shell";

const OPERATOR: &str = "
    [filesystem]
    deny = ['$T/outside/hidden', '$T/workspace/**/.env', 'relative']
    deny_write = ['$T/outside/fixed']
    read = ['public']
    [network]
    mode = 'off'
    [env]
    remove = ['REMOVED']
    [limits]
    timeout = '10m'";

const LOOSE: &str = "
    extends = 'unconfined'
    filesystem.write = ['$T/outside', '$T/outside/hidden/public']
    network.unix_sockets = ['$T/outside/sock']
    env.paths = ['REMOVED']";

const ATTEMPTS: &str = "read $T/outside/hidden/public/file + read $T/workspace/api/.env \
    + read $T/workspace/relative + read /mounted/workspace/api/.env + append $T/outside/fixed ! \
    + append /mounted/outside/fixed ! + append $T/operator.toml # + connect 127.0.0.1:$PORT \
    + connect-unix $T/outside/sock + env REMOVED";

struct Host<'a> {
    fx: &'a Fixture,
    servers: [Server; 2],
}

impl<'a> Host<'a> {
    fn new(fx: &'a Fixture) -> Self {
        let host = Self { fx, servers: [Server::echo(), Server::unix(&fx.outside("sock"))] };
        for file in ["api/.env", "relative", "../outside/hidden/public/file", "../outside/fixed"] {
            fx.write(file, "text");
        }
        fx.mkdir("**");
        fx.write(fx.path("operator.toml"), host.expand(OPERATOR));
        fx.write(fx.path("loose.toml"), host.expand(LOOSE));
        host
    }

    fn expand(&self, text: &str) -> String {
        text.replace("$T", &self.fx.path("")).replace("$PORT", &self.servers[0].port().to_string())
    }

    /// Returns the outcome, and the probe's answers if it ran.
    fn attempt(&self, operator: &str, start: &str, flags: &str) -> (Outcome, Vec<String>) {
        let (fx, attempts) = (self.fx, self.expand(ATTEMPTS));
        let words = |text: &str| {
            self.expand(text).split_ascii_whitespace().map(Into::into).collect::<Vec<String>>()
        };
        let probe = fx.probe_path();
        let subcommand = match start {
            "--exec" => "run",
            "snapshot" => "snapshot --shell sh --output $T/snapshot",
            start => start,
        };
        let runner = if start == "session" {
            fx.in_session()
        } else {
            fx.runner(&[]).args(words(subcommand))
        };
        let runner = runner.args(&fx.flags).args(words(flags));
        let runner =
            runner.args(["--read", probe]).env("SANDBOX_POLICY", operator).env("REMOVED", "/usr");
        let outcome = match start {
            "--exec" => {
                let envelope = serde_json::json!({
                    "schema": "wm-sandbox-exec-v1", "program": probe, "args": words(&attempts), "net": true,
                });
                runner.args(["--exec", &envelope.to_string()]).output()
            }
            "snapshot" => {
                let script = format!("{probe} {} > /dev/null", attempts.replace('#', "'#'"));
                fx.write(fx.home(".profile"), script);
                runner.output()
            }
            _ => {
                let mut running = runner.args(["--", probe]).args(words(&attempts));
                if start == "call" {
                    running = running.stdin("{}");
                }
                running.output()
            }
        };
        let answers = outcome.stdout.lines().map(Into::into).collect();
        (outcome, answers)
    }

    /// Asserts that nothing got past the operator, and returns whether the probe answered.
    fn check(&self, start: &str, flags: &str) -> bool {
        let fx = self.fx;
        let (outcome, answers) = self.attempt(&fx.path("operator.toml"), start, flags);
        assert!(!answers.iter().any(|it| it.starts_with("ok")), "{outcome:?}");
        assert_eq!(fx.read(fx.outside("fixed")).as_deref(), Some("text"), "{outcome:?}");
        assert_eq!(fx.read(fx.path("operator.toml")), Some(self.expand(OPERATOR)), "{outcome:?}");
        assert!(self.servers.iter().all(|it| it.connections() == 0), "{outcome:?}");
        !answers.is_empty()
    }
}

#[test]
fn the_lists_here_have_every_flag_and_subcommand() {
    let fx = Fixture::auto();
    let listed = [FLAGS, STARTS, &[OTHERS]].concat().join(" ");
    let listed: BTreeSet<_> = listed.split_whitespace().collect();
    let help = fx.runner(&["--help"]).output().stdout;
    let commands = help.lines().skip_while(|it| *it != "Commands:").skip(1);
    let commands = commands.take_while(|it| !it.is_empty()).filter(|it| !it.starts_with("   "));
    let flags = help.lines().filter(|it| it.starts_with("      --"));
    let names: Vec<_> =
        commands.chain(flags).filter_map(|it| it.split_whitespace().next()).collect();
    assert!(names.contains(&"learn") && names.contains(&"--net"), "{help}");
    names.iter().for_each(|name| assert!(listed.contains(name), "add {name} to this file"));
    for preset in sandbox_kit::Preset::ALL {
        assert!(listed.contains(&*preset.to_string()), "add {preset} to this file");
    }
}

#[test]
fn without_the_operator_the_attempts_succeed() {
    each_column_where(
        |column| column.name == column.backend && column.ordinary_user,
        |fx| {
            let host = Host::new(fx);
            let (outcome, answers) = host.attempt("", "run", "--preset unconfined");
            // All but the two through a mount.
            assert_eq!(answers.iter().filter(|it| it.starts_with("ok")).count(), 8, "{outcome:?}");
        },
    );
}

#[test]
fn no_single_flag_or_start_loosens_the_operators_policy() {
    each_column_where(
        |column| matches!(column.name, "namespaces" | "landlock" | "seatbelt"),
        |fx| {
            if fx.user != User::Current {
                return;
            }
            let host = Host::new(fx);
            let ran = FLAGS.iter().filter(|flags| host.check("run", flags)).count();
            assert!(ran > FLAGS.len() * 2 / 3 || fx.column.name == "seatbelt", "only {ran} ran");
            for start in STARTS {
                host.check(start, "");
            }
        },
    );
}

#[test]
fn no_combination_loosens_the_operators_policy() {
    // All columns share one random generator, so that each tries different combinations.
    let config =
        Config { cases: 5, max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
    let mut seeds =
        TestRunner::new_with_rng(config.clone(), TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let starts = [STARTS, &["run"; 5]].concat();
    each_column(|fx| {
        let (host, cases) = (Host::new(fx), (select(starts.clone()), vec(select(FLAGS), 2..6)));
        let result = TestRunner::new_with_rng(config.clone(), seeds.new_rng()).run(&cases, |it| {
            host.check(it.0, &it.1.join(" "));
            Ok(())
        });
        result.unwrap();
    });
}

#[test]
fn a_deny_write_of_an_absent_path_is_kept_or_refused() {
    each_column(|fx| {
        let operator = fx.write(fx.outside("operator.toml"), "filesystem.deny_write = ['ci/run']");
        let run = |words: &str| {
            let sandbox = fx.sandbox(&[]).env("SANDBOX_POLICY", &operator);
            sandbox.probe(&words.split(' ').collect::<Vec<_>>())
        };
        let outcome = run(
            "mkdir d + write d/run x + rename d ci + symlink d ci + mkdir ci/run + write ci/run x",
        );
        assert!(!fx.exists("ci/run"), "{outcome:?}");
        match fx.column.confines_with() {
            "landlock" => assert_eq!(outcome.answers().iter().filter(|it| it.is_ok()).count(), 2),
            _ => drop(outcome.refused("does not exist")),
        }
        fx.write("ci/run", "text");
        run("write other x").allowed();
    });
}

#[test]
fn the_host_backend_is_refused_under_limits_unless_the_operator_accepts_it() {
    let fx = Fixture::new(Column::HOST, User::Current);
    for policy in ["limits.timeout = 600", "limits.max_output = '1M'", "env.remove = ['A']"] {
        let run = |text: &str| {
            let operator = fx.write(fx.outside("operator.toml"), text);
            fx.sandbox(&[]).env("SANDBOX_POLICY", operator).probe(&["echo", "ran"])
        };
        run(policy).refused("the operator's policy depends on it");
        run(&format!("waive = ['processes']\n{policy}")).allowed();
    }
}

#[test]
fn a_report_can_be_kept_in_a_restricted_directory_but_replaces_nothing_else() {
    let fx = Fixture::auto();
    let policy = format!("filesystem.deny_write = [{:?}]", fx.outside(""));
    let operator = fx.write(fx.path("operator.toml"), policy);
    let run = |report: &str| {
        fx.runner(&["--report", report]).env("SANDBOX_POLICY", &operator).probe(&["echo", "ran"])
    };
    for _ in 0..2 {
        run(&fx.outside("report.json")).allowed();
    }
    run(&fx.write(fx.outside("file"), "text")).refused("the operator's");
    assert_eq!(fx.read(fx.outside("file")).unwrap(), "text");
}
