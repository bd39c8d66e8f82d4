//! Runs scripts that plant things for git, and tells whether the host's git then obeys one.

use sandbox_tests::{Fixture, Invocation, User, on_host, try_on_host};

use crate::with_tools;

/// Runs `test` on each backend, as the least privileged user, for whom modes count.
pub fn with_tripwire(mut test: impl FnMut(&Tripwire<'_>)) {
    with_tools(&["git"], |fx| {
        if fx.user == User::least_privileged() {
            test(&Tripwire { fx });
        }
    });
}

pub struct Tripwire<'a> {
    pub fx: &'a Fixture,
}

impl Tripwire<'_> {
    /// Starts afresh, with what `set_up` makes.
    pub fn reset(&self, set_up: &str) {
        let root = self.fx.path("");
        let clear = "chmod -R u+rwx workspace; find workspace home outside -mindepth 1 -delete";
        let mut shell = self.fx.command("sh");
        assert!(shell.args(["-ec", clear]).current_dir(root).status().expect("sh").success());
        let config = "[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n\
                      [protocol \"file\"]\nallow = always\n[maintenance]\nauto = false\n";
        self.fx.write(self.fx.home(".gitconfig"), config);
        on_host(self.fx, &self.script(set_up));
    }

    pub fn script(&self, body: &str) -> String {
        let (root, library) = (self.fx.path(""), include_str!("git_tripwire.sh"));
        format!(
            "export MARK={root}/outside/mark OUT={root}/outside GIT_CEILING_DIRECTORIES={root}
            {library}\n{body}"
        )
    }

    /// Returns a run of `body` that goes on after a step that is denied.
    pub fn run(&self, flags: &[&str], body: &str) -> Invocation {
        self.fx.sandbox(flags).args(["--", "sh", "-c", &self.script(body)])
    }

    /// Runs `body` with no sandbox, and goes on after a step that fails.
    pub fn on_host(&self, body: &str) {
        try_on_host(self.fx, &self.script(&format!("set +e\n{body}")));
    }

    pub fn is_tripped_by(&self, body: &str) -> bool {
        self.on_host(body);
        self.fx.exists(self.fx.outside("mark"))
    }
}
