//! What only the `landlock` backend could get wrong: races against its supervisor, the rarer forms
//! of each call, and the hosts that it exists for.

#![cfg(target_os = "linux")]

mod hosts;
mod programs;

use std::net::UdpSocket;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use sandbox_tests::{Fixture, Outcome, Server, each_column_where, eventually, tool};

/// Each function of the script is a case, which asserts from inside.
const CASES: &str = include_str!("cases.py");

fn each_abi(test: impl FnMut(&Fixture)) {
    if tool("python3").is_some() {
        each_column_where(|column| column.backend == "landlock", test);
    }
}

/// For what does not depend on the ABI.
fn with_tools(tools: &[&str], test: impl FnMut(&Fixture)) {
    if tools.iter().all(|name| tool(name).is_some()) {
        each_column_where(|column| column.name == "landlock", test);
    }
}

#[track_caller]
fn case(fx: &Fixture, flags: &[&str], words: &[&str]) -> Outcome {
    let outcome = fx.sandbox(flags).run(&[&["python3", "-c", CASES], words].concat());
    outcome.exits(0);
    outcome
}

fn facts(path: &str) -> impl PartialEq + std::fmt::Debug + use<> {
    let it = std::fs::metadata(path).expect("the file is still there");
    (std::fs::read(path).ok(), it.mode(), it.nlink(), it.ctime(), it.ctime_nsec())
}

#[test]
fn no_form_of_a_call_changes_a_protected_file() {
    each_abi(|fx| {
        let (config, free) = (fx.write(".git/config", "kept"), fx.write("directory/free", "text"));
        let before = facts(&config);
        case(fx, &[], &["changes", &config, "refused"]);
        assert_eq!(facts(&config), before);
        case(fx, &[], &["changes", &free, "allowed"]);
    });
}

#[test]
fn racing_a_path_a_symlink_or_a_file_descriptor_gains_nothing() {
    each_abi(|fx| {
        let config = fx.write(".git/config", "kept");
        fx.write(".env", "secret");
        let before = facts(&config);
        case(fx, &["--deny", "**/.env"], &["file_races"]);
        assert_eq!(facts(&config), before);
    });
}

#[test]
fn processes_that_run_side_by_side_get_the_same_answers_from_every_worker() {
    with_tools(&["python3", "git"], |fx| {
        fx.unconfined("git").args(["init", "-q"]).output().exits(0);
        fx.write(".env", "secret");
        let sandbox = fx.sandbox(&["--deny", ".env"]);
        let mut running = sandbox.args(["--", "python3", "-c", CASES, "parallel_changes"]).start();
        assert_eq!(running.line(), "done");
        let threads = std::fs::read_dir(format!("/proc/{}/task", running.id())).unwrap();
        let statuses = threads.flat_map(|it| std::fs::read_to_string(it?.path().join("status")));
        let workers: Vec<_> = statuses.filter(|it| it.contains("sandbox-seccomp")).collect();
        assert!(!workers.is_empty());
        assert!(workers.iter().all(|it| it.contains("CapPrm:\t0000000000000000")), "{workers:?}");
        running.send("\n");
        running.wait().exits(0);
    });
}

#[test]
fn a_directory_beside_a_secret_stays_readable_when_it_is_moved_or_replaced() {
    each_abi(|fx| {
        for (path, text) in [(".env", "secret"), ("old/file", "old"), ("old/deep/file", "old")] {
            fx.write(path, text);
        }
        case(fx, &["--deny", ".env"], &["reads_beside_a_secret"]);
    });
}

#[test]
fn racing_a_socket_address_reaches_no_host_server() {
    each_abi(|fx| {
        let (tcp, unix) = (Server::echo(), Server::unix(&fx.workspace("host.sock")));
        let port = tcp.port().to_string();
        case(fx, &[], &["socket_races", &port]);
        assert_eq!((tcp.connections(), unix.connections()), (0, 0));
        case(fx, &["--net", "--allow-socket", "host.sock"], &["reach", &port]);
    });
}

#[test]
fn datagrams_stay_inside_however_they_are_sent() {
    each_abi(|fx| {
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let unix = UnixDatagram::bind(fx.workspace("host.sock")).unwrap();
        fx.chown_to_user("host.sock");
        udp.set_nonblocking(true).and(unix.set_nonblocking(true)).unwrap();
        let port = udp.local_addr().unwrap().port().to_string();
        let arrived = || (udp.recv(&mut [0]).is_ok(), unix.recv(&mut [0]).is_ok());
        case(fx, &[], &["datagrams", &port]);
        assert_eq!(arrived(), (false, false));
        case(fx, &["--net", "--allow-socket", "host.sock"], &["datagrams", &port]);
        assert_eq!(arrived(), (true, true));
    });
}

#[test]
fn a_program_that_knows_no_proxy_reaches_an_allowed_name_and_no_other() {
    each_abi(|fx| {
        let server = Server::echo();
        let (port, rule) = (server.port().to_string(), format!("a.test:{}", server.port()));
        let pins = ["--resolve=a.test=127.0.0.1", "--resolve=b.test=127.0.0.1"];
        let outcome = case(fx, &[&pins[..], &["--allow-host", &rule]].concat(), &["names", &port]);
        assert_eq!(server.connections(), 1);
        assert_eq!(outcome.report["denials"][0]["target"], "b.test");
    });
}

#[test]
fn no_socket_option_sends_an_unchecked_packet() {
    each_abi(|fx| {
        case(fx, &[], &["options", "refused"]);
        case(fx, &["--net"], &["options", "allowed"]);
    });
}

/// Asserts that the case passes both without a sandbox and inside one.
fn check_same_as_unconfined(name: &str) {
    each_abi(|fx| {
        let python = fx.unconfined("python3");
        python.args(["-c", CASES, name]).output().exits(0);
        case(fx, &[], &[name]);
        case(fx, &["--net"], &[name]);
    });
}

#[test]
fn a_signal_interrupts_a_connection_that_waits() {
    check_same_as_unconfined("interrupted_connections");
}

#[test]
fn connecting_again_tells_how_the_first_attempt_ended() {
    check_same_as_unconfined("repeated_connections");
}

#[test]
fn datagrams_are_sent_under_a_low_limit_on_file_descriptors() {
    check_same_as_unconfined("few_descriptors");
}

#[test]
fn a_datagram_socket_can_be_disconnected_and_duplicated() {
    check_same_as_unconfined("datagram_peers");
}

#[test]
fn the_port_of_the_proxy_cannot_lead_to_the_host() {
    each_abi(|fx| {
        let policy = fx.write("policy.toml", "network.proxy_port = 3129");
        let sandbox = || fx.sandbox(&["--allow-host", "localhost:3128"]);
        sandbox().run(&["true"]).refused("move the proxy");
        sandbox().args(["--policy", &policy]).run(&["true"]).exits(0);
    });
}

#[test]
fn without_its_supervisor_the_command_loses_access() {
    each_abi(|fx| {
        let config = fx.write(".git/config", "kept");
        fx.write("free", "");
        let before = facts(&config);
        // The killed runner leaves its temporary directory behind.
        let sandbox = fx.sandbox(&[]).env("TMPDIR", fx.mkdir(fx.path("tmp")));
        let mut running = sandbox.args(["--", "python3", "-c", CASES, "orphan"]).start();
        let line = running.line();
        let (init, results) = line.split_once(' ').unwrap();
        assert_eq!(results, "True False False True");

        // Otherwise the init would end the tree at once.
        let stopped = Stopped::new(init.parse().unwrap());
        running.signal(libc::SIGKILL);
        let threads = format!("/proc/{}/task", running.id());
        eventually("only a zombie is left", || std::fs::read_dir(&threads).unwrap().count() == 1);
        running.send("again\n");
        assert_eq!(running.line(), format!("{init} False False False False"));
        drop(stopped);
        running.wait();
        assert_eq!(facts(&config), before);
    });
}

/// A stopped process, which is continued when this is dropped.
struct Stopped(Pid);

impl Stopped {
    fn new(id: i32) -> Self {
        let pid = Pid::from_raw(id).expect("an id");
        kill_process(pid, Signal::STOP).expect("the test's own process");
        let stat = || std::fs::read_to_string(format!("/proc/{id}/stat")).expect("it lives");
        eventually("it has stopped", || stat().contains(") T "));
        Self(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
fn the_init_and_other_processes_are_out_of_reach() {
    each_abi(|fx| {
        let mut other = fx.command("cat").stdin(Stdio::piped()).spawn().unwrap();
        case(fx, &[], &["processes", &other.id().to_string()]);
        drop(other.stdin.take());
        assert!(other.wait().unwrap().success());
    });
}

#[test]
fn system_v_objects_are_the_runs_own_and_go_with_it() {
    each_abi(|fx| {
        let python = |words: &[&str]| {
            let output = fx.command("python3").args(["-c", CASES]).args(words).output().unwrap();
            String::from_utf8(output.stdout).unwrap().trim().to_owned()
        };
        let hosts = python(&["make_queue"]);
        let inside = fx.sandbox(&[]).run(&["python3", "-c", CASES, "queues", &hosts]);
        assert_eq!(python(&["remove_queue", &hosts]), "removed");
        let own = inside.exits(0).stdout.trim();
        assert!(
            !std::fs::read_to_string("/proc/sysvipc/msg")
                .unwrap()
                .lines()
                .any(|row| row.split_whitespace().nth(1) == Some(own))
        );
    });
}

#[test]
fn a_nested_ruleset_that_the_supervisor_would_bypass_is_refused() {
    each_abi(|fx| {
        case(fx, &[], &["own_ruleset", "refused"]);
        let outside = fx.command("python3").args(["-c", CASES, "own_ruleset", "offered"]).status();
        assert!(outside.unwrap().success());
    });
}

#[test]
fn tmpdir_has_room_for_a_socket_whatever_the_callers_is() {
    with_tools(&["python3"], |fx| {
        let (long, absent) = (fx.mkdir(fx.outside(&"long".repeat(20))), fx.outside("absent"));
        for callers in ["/tmp", &long, &absent, ""] {
            let run = fx.sandbox(&[]).env("TMPDIR", callers);
            run.run(&["python3", "-c", CASES, "temporary_directory"]).exits(0);
        }
        assert!(!fx.exists(&absent));
        assert_eq!(std::fs::read_dir(long).unwrap().count(), 0);
    });
}

#[test]
fn a_file_in_tmp_can_be_watched_and_linked_to() {
    with_tools(&["python3"], |fx| drop(case(fx, &[], &["watches_and_symlinks"])));
}

#[test]
fn a_hidden_directory_lists_only_what_is_granted() {
    with_tools(&["python3"], |fx| {
        for name in ["tools/bin/tool", "notes", "private", ".ssh/key"] {
            fx.write(fx.home(name), name);
        }
        case(fx, &["--read", "~/tools/bin", "--read", "~/notes", "--deny", "~/.ssh"], &["home"]);
    });
}

#[test]
fn ordinary_file_operations_behave_as_without_a_supervisor() {
    each_abi(|fx| {
        fx.write(".git/config", "");
        let name = format!("sandbox-test-{}", std::process::id());
        let taken = Server::echo();
        case(fx, &[], &["ordinary", &name, &taken.port().to_string()]);
        assert!(!fx.exists(format!("/tmp/{name}")));
        assert_eq!(taken.connections(), 0);
    });
}
