use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};

use sandbox_tests::{Column, Fixture, Invocation, Outcome, Running, User, eventually};
use serde_json::{Value, json};

/// It has BusyBox alone.
pub const SHELL_IMAGE: &str = "localhost/shell:1";
/// It has the runner and the probe too.
pub const RUNNER_IMAGE: &str = "localhost/runner:1";
pub const WAITING: [&str; 4] = ["--", "sh", "-c", "echo ready; sleep 600"];
const ROLE: &str = include_str!("../../../crates/sandbox-runner/kubernetes/role.yaml");

/// A test that stops the API server holds this alone.
pub static API_SERVER: RwLock<()> = RwLock::new(());

/// A restricted namespace of a test's own, and a fixture whose user has only the shipped role there.
pub struct Cluster {
    fixture: Fixture,
    pub namespace: String,
    shared: Option<RwLockReadGuard<'static, ()>>,
}

impl Deref for Cluster {
    type Target = Fixture;

    fn deref(&self) -> &Fixture {
        &self.fixture
    }
}

pub fn from_lab(variable: &str) -> String {
    std::env::var(variable).expect("this test needs `cargo xtask lab kubernetes`")
}

impl Cluster {
    pub fn new(image: &str) -> Self {
        Self::for_user(User::Current, image)
    }

    pub fn for_user(user: User, image: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let shared = Some(API_SERVER.read().unwrap_or_else(PoisonError::into_inner));
        let namespace =
            format!("test-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let (lab, mut fixture) = (
            from_lab("SANDBOX_TEST_CLUSTER"),
            Fixture::new(Column::new("kubernetes", "kubernetes"), user),
        );
        fixture.env[0].1.insert_str(0, &format!("{lab}/bin:"));
        fixture.flags.push(format!("--image={image}"));
        let config = std::fs::read_to_string(format!("{lab}/kubeconfig")).unwrap();
        let config =
            config.replace("user: admin}", &format!("user: admin, namespace: {namespace}}}"));
        fixture
            .write(fixture.home(".kube/config"), config.replace("user: {", "user: {as: tester, "));

        let cluster = Self { fixture, namespace, shared };
        let labels = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let metadata = json!({ "name": cluster.namespace, "labels": labels });
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": { "name": "tester" },
            "roleRef": { "kind": "Role", "name": "sandbox-runner" },
            "subjects": [{ "kind": "User", "name": "tester" }],
        });
        let namespace = json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata });
        cluster.create(&format!("---\n{namespace}\n---\n{ROLE}\n---\n{binding}\n"));
        cluster
    }

    /// Lets the caller take [`API_SERVER`] for itself.
    pub fn stop_sharing(&mut self) {
        self.shared = None;
    }

    /// `kubectl` as the administrator, in this namespace.
    pub fn admin(&self, words: &str) -> Invocation {
        let mut command = std::process::Command::new("kubectl");
        command.args(["--namespace", &self.namespace]).args(words.split(' '));
        Invocation::new(command, "")
    }

    pub fn create(&self, objects: &str) {
        self.admin("create --validate=false --filename=-").stdin(objects).output().exits(0);
    }

    pub fn list(&self, kinds: &str) -> Vec<Value> {
        let listed = self.admin(&format!("get {kinds} --output=json")).output().exits(0).json();
        listed["items"].as_array().unwrap().clone()
    }

    pub fn pod_names(&self) -> Vec<String> {
        self.list("pods")
            .iter()
            .map(|pod| pod["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }

    /// A run under a policy file with this text.
    pub fn under(&self, policy: &str) -> Invocation {
        self.sandbox(&["--policy", &self.write(self.outside("policy.toml"), policy)])
    }

    /// Starts a command that waits, and returns it with its pod's name.
    pub fn waiting(&self, sandbox: Invocation) -> (Running, String) {
        let mut running = sandbox.args(WAITING).start();
        assert_eq!(running.line(), "ready");
        let [pod] = <[String; 1]>::try_from(self.pod_names()).unwrap();
        (running, pod)
    }

    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        eventually("no Job or pod is left", || {
            self.list("jobs,pods").is_empty() || {
                std::thread::sleep(std::time::Duration::from_millis(500));
                false
            }
        });
    }
}

pub fn sh(sandbox: Invocation, script: &str) -> Outcome {
    sandbox.run(&["sh", "-c", script])
}

/// Asserts the status and the typed error of a run that failed.
#[track_caller]
pub fn failed_with<'a>(outcome: &'a Outcome, code: &str) -> &'a Outcome {
    assert_eq!(outcome.report["error"]["code"], code, "{outcome:?}");
    outcome.exits(125)
}
