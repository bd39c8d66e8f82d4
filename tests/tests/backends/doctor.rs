//! `doctor`, and whether its probes can tell confinement from none.

use std::sync::Arc;

use sandbox_kit::{Doctor, Guarantee};
use sandbox_tests::{each_column_where, each_user};
use serde_json::Value;

use crate::custom::Plain;

fn array(value: &Value) -> &[Value] {
    value.as_array().expect("an array")
}

#[test]
fn each_claim_of_a_backend_passes_its_probe() {
    let is_plain =
        |column: &sandbox_tests::Column| column.env.is_empty() && column.flags.is_empty();
    each_column_where(
        |column| is_plain(column) && !column.is_container(),
        |fx| {
            let outcome = fx.subcommand("doctor", &["--verify", "--json"]).output();
            let backend = &outcome.exits(0).json()["backends"][0];
            let levels = backend["guarantees"].as_object().expect("guarantees");
            let probes = array(&backend["probes"]);
            assert_eq!(levels.len(), Guarantee::ALL.len());
            assert_eq!(probes.len(), levels.values().filter(|level| *level != "missing").count());
            // On a busy machine even a command with no limit gets little CPU time.
            for probe in probes.iter().filter(|probe| probe["guarantee"] != "cpus") {
                assert_eq!(probe["verdict"], "passed", "{probe}");
            }
        },
    );
}

#[test]
fn a_backend_that_only_claims_to_confine_fails_its_probes() {
    use Guarantee::{FsCarveOuts, FsRead, FsWrite, Network, Processes, UnixSockets};
    let claims = &[FsRead, FsWrite, FsCarveOuts, Network, UnixSockets, Processes];
    let unconfined = Arc::new(Plain { claims, ..Plain::default() });
    let diagnosis =
        Doctor::new().custom_backend(unconfined).verify(true).examine().expect("a diagnosis");
    assert!(!diagnosis.is_proven());
    let json = serde_json::to_value(&diagnosis).expect("JSON");
    let probes = array(&json["backends"][0]["probes"]);
    let failed = probes.iter().filter(|probe| probe["verdict"] == "failed");
    let failed: Vec<_> = failed.map(|probe| probe["guarantee"].as_str().expect("a name")).collect();
    assert_eq!(failed, claims.map(|it| it.to_string()), "{diagnosis}");
    // `Launch::spawn` really does provide these guarantees.
    for name in ["tree_kill", "timeout", "memory", "pids"] {
        let passed = |probe: &Value| probe["guarantee"] == name && probe["verdict"] == "passed";
        assert!(probes.iter().any(passed), "{name}: {diagnosis}");
    }
    assert!(diagnosis.to_string().contains("plain: a command was able to read a file"));
}

#[test]
fn a_backend_that_runs_nothing_proves_nothing() {
    let idle = Arc::new(Plain { wrapper: &["/usr/bin/true"], claims: &[Guarantee::FsRead] });
    let diagnosis = Doctor::new().custom_backend(idle).verify(true).examine().expect("a diagnosis");
    assert!(!diagnosis.is_proven(), "{diagnosis}");
    assert!(diagnosis.to_string().contains("could not try to read a file"), "{diagnosis}");
}

#[test]
fn an_unknown_backend_is_refused() {
    each_user(|fx| {
        fx.runner(&["doctor", "--backend", "hots"]).output().refused(r#"mean "host""#);
    });
}

#[cfg(target_os = "linux")]
#[test]
fn each_gap_has_a_cause_and_a_fix() {
    crate::NAMESPACES.each_user(|fx| {
        let doctor = |flags: &[&str]| {
            let doctor = fx.subcommand("doctor", &["--backend", "bwrap"]).args(flags);
            doctor.env("PATH", fx.outside("")).env("SANDBOX_MAX_LANDLOCK_ABI", "2").output()
        };
        let json = doctor(&["--json"]).exits(0).json();
        let [namespaces, bubblewrap] = array(&json["backends"]) else { panic!("{json}") };
        assert_eq!(json["auto"], "namespaces");
        assert_eq!(namespaces["guarantees"]["unix_sockets"], "approximate");
        assert_eq!(bubblewrap["available"], false);
        let text = doctor(&[]).stdout;
        let gap = ["guarantee_notes", "cures"].map(|key| &namespaces[key]["unix_sockets"]);
        for words in gap.into_iter().chain([&bubblewrap["error"]["message"]]) {
            assert!(text.contains(words.as_str().expect("words")), "{text}");
        }
        assert!(text.contains("install the package bubblewrap"), "{text}");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn inside_a_sandbox_it_covers_every_backend_and_names_the_profile() {
    crate::NAMESPACES.each_user(|fx| {
        let json = crate::nested(fx, &[], &["doctor", "--json"]).exits(0).json();
        let backends = array(&json["backends"]);
        let names: Vec<_> = backends.iter().filter_map(|it| it["name"].as_str()).collect();
        assert_eq!(
            names.join(" "),
            "namespaces bubblewrap landlock seatbelt docker podman kubernetes host"
        );
        let cause = backends[0]["error"]["message"].as_str().expect("an error");
        assert!(cause.contains("seccomp profile"), "{cause}");
        crate::nested(fx, &[], &["doctor", "--verify", "--backend", "namespaces"]).exits(1);
    });
}
