//! What is decided before any cluster is asked.

use sandbox_tests::{Column, Fixture, User};
use serde_json::{Value, json};

use crate::support::failed_with;

/// Its `PATH` leads only to the `kubectl` that a test puts in `outside/bin`.
fn fixture() -> Fixture {
    let column = Column::new("kubernetes", "kubernetes").flags(&["--image=example.com/tools"]);
    let mut fx = Fixture::new(column, User::Current);
    fx.env[0].1 = fx.outside("bin");
    fx
}

/// Makes a `kubectl` whose current context is `ci`. Any other call fails, and leaves `outside/asked`.
fn fake_kubectl(fx: &Fixture, path: &str) {
    let config = r#"{"contexts": [{"name": "ci", "context": {}}]}"#;
    let asked = fx.outside("asked");
    let script = format!(
        "#!/bin/sh\ncase \"$*\" in *'config view'*) echo '{config}';;\n\
         *) echo \"$*\" >>{asked}; echo 'the fake has failed' >&2; exit 1;; esac\n"
    );
    fx.write_program(path, &script);
}

#[test]
fn explain_prints_the_manifest() {
    let fx = fixture();
    let policy = "limits = { memory = '1.5G', cpus = 0.25 }\n[kubernetes]\nlabels = { team = 'evals' }\n\
        node_selector = { pool = 'spot' }\nimage_pull_secrets = ['registry']\n\
        tolerations = [{ key = 'spot', operator = 'exists', effect = 'noschedule' }]";
    let policy = fx.write(fx.outside("policy.toml"), policy);
    let explain = || fx.subcommand("explain", &["--policy", &policy, "--runtime=kata"]);
    let plan = explain().args(["--json"]).output().exits(0).json();
    let job: Value = serde_json::from_str(plan["manifest"].as_str().unwrap()).unwrap();
    let template = &job["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["team"], "evals");
    for (pointer, expected) in [
        ("/automountServiceAccountToken", json!(false)),
        ("/runtimeClassName", json!("kata")),
        ("/nodeSelector/pool", json!("spot")),
        ("/imagePullSecrets/0/name", json!("registry")),
        ("/tolerations", json!([{ "key": "spot", "operator": "Exists", "effect": "NoSchedule" }])),
        ("/containers/0/resources/limits", json!({ "memory": "1536Mi", "cpu": "250m" })),
    ] {
        assert_eq!(template["spec"].pointer(pointer), Some(&expected));
    }
    assert!(explain().output().exits(0).stdout.contains(r#""runAsNonRoot": true"#));
}

#[test]
fn what_a_pod_cannot_give_is_refused_before_one_is_made() {
    let fx = fixture();
    fake_kubectl(&fx, &fx.outside("bin/kubectl"));
    let text = fx.write(fx.outside("text"), "not a program, though long enough");
    std::fs::copy(fx.probe_path(), fx.workspace("runner")).unwrap();
    for (flags, says) in [
        (&["--runtime=gvisor"][..], "--net accepts that"),
        (&["--runtime=gvisor", "--net", "--require=fs_carve_outs"], "fs_carve_outs is approximate"),
        (&["--runtime=gvisor", "--net", "--deny=/etc/passwd"], "fs_read is missing"),
        (&["--runtime=gvisor", "--net", "--deny=/only/in/the/image"], "fs_read is missing"),
        (
            &["--runtime=gvisor", "--net", "--deny=.env", "--remote-workspace=/src"],
            "fs_read is missing",
        ),
        (&["--runtime=gvisor", "--net", "--pool=a"], "from each other"),
        (&["--pool=a", "--preset=unconfined"], "from each other"),
        (&["--pool=a", "--waive=processes"], "from each other"),
        (&["--pool=a", "--memory=1G", "--require=memory"], "share its limit"),
        (&["--mount=.:/project"], "mount"),
        (&["--kube-runner", &text], "is not a Linux program"),
        (&["--kube-runner=runner"], "could have written"),
        (&["--pods=0"], "from 1 to 1000"),
    ] {
        fx.sandbox(flags).run(&["true"]).refused(says);
    }
    fx.runner(&["--backend=k8s"]).run(&["true"]).refused("--image");
    fx.runner(&["--runtime=runsc"]).run(&["/bin/true"]).refused("--backend docker");
    assert!(!fx.exists(fx.outside("asked")));
    fx.sandbox(&[]).run(&["true"]).refused("the fake has failed");
    assert!(
        fx.read(fx.outside("asked"))
            .unwrap()
            .starts_with("--context=ci --namespace=default create")
    );
}

#[test]
fn a_refusal_of_the_job_is_typed() {
    let fx = fixture();
    for (said, code) in [
        (
            "jobs.batch x is forbidden: exceeded quota: a, requested: count/jobs.batch=1",
            "unschedulable",
        ),
        ("admission webhook a.test denied the request: no", "forbidden"),
    ] {
        fx.write_program(
            fx.outside("bin/kubectl"),
            &format!("#!/bin/sh\necho '{said}' >&2; exit 1"),
        );
        failed_with(&fx.sandbox(&["--kube-context=a", "--kube-namespace=a"]).run(&["true"]), code);
    }
}

#[test]
fn an_operator_who_restricts_anything_chooses_the_contexts() {
    let fx = fixture();
    fake_kubectl(&fx, &fx.outside("bin/kubectl"));
    let run = |operator: &str, flags: &[&str]| {
        let operator =
            fx.write(fx.outside("operator.toml"), format!("filesystem.deny = ['/a']\n{operator}"));
        fx.sandbox(flags).env("SANDBOX_POLICY", operator).run(&["true"])
    };
    failed_with(run("", &[]).refused("remote.contexts"), "invalid_policy");
    run("remote.contexts = ['other']", &[]).refused(r#"context "ci""#);
    run("remote.contexts = ['ci']", &["--kube-context=other"]).refused(r#"context "other""#);
    assert!(!fx.exists(fx.outside("asked")));
    run("remote.contexts = ['ci']", &[]).refused("the fake has failed");
}

#[test]
fn a_kubectl_or_a_config_that_a_command_could_have_written_is_not_used() {
    let fx = fixture();
    fake_kubectl(&fx, "bin/kubectl");
    let from_outside = || fx.sandbox(&[]).current_dir(fx.mkdir(fx.path("other")));
    fx.sandbox(&[]).env("PATH", fx.workspace("bin")).run(&["true"]).refused("kubectl");
    fx.runner(&[]).run(&["/bin/true"]).exits(0);
    from_outside().env("PATH", fx.workspace("bin")).run(&["true"]).refused("kubectl");

    fake_kubectl(&fx, &fx.outside("bin/kubectl"));
    let config = fx.write("kubeconfig", "");
    from_outside().env("KUBECONFIG", config).run(&["true"]).refused("could have written");
    assert!(!fx.exists(fx.outside("asked")));
    let config = fx.write(fx.outside("kubeconfig"), "");
    from_outside().env("KUBECONFIG", config).run(&["true"]).refused("the fake has failed");
}
