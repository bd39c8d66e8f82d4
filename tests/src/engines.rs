//! Container engines, and an image for them that is made of this machine's own files.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use crate::Fixture;
use crate::fixture::temporary_directory;

/// A real engine, reached with its own CLI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Engine {
    /// The name of the backend and of the CLI.
    pub brand: &'static str,
    /// As in `unix:///run/docker.sock`.
    pub address: String,
}

impl Engine {
    /// The engine that `DOCKER_HOST` names, or the machine's default.
    pub fn docker() -> Result<Self, String> {
        let address = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
        Ok(Self { brand: "docker", address })
    }

    /// The engine that `CONTAINER_HOST` names.
    pub fn podman() -> Result<Self, String> {
        Self::podman_in("CONTAINER_HOST")
    }

    /// The engine that [`User::Ordinary`](crate::User::Ordinary) runs.
    pub fn rootless_podman() -> Result<Self, String> {
        Self::podman_in("SANDBOX_TEST_ROOTLESS_PODMAN")
    }

    fn podman_in(variable: &str) -> Result<Self, String> {
        let address = std::env::var(variable).map_err(|_| format!("{variable} is not set"))?;
        Ok(Self { brand: "podman", address })
    }

    /// The environment variable in which the runner looks for it.
    pub fn variable(&self) -> &'static str {
        if self.brand == "docker" { "DOCKER_HOST" } else { "CONTAINER_HOST" }
    }

    /// What its CLI prints for these words, or why it failed.
    pub fn ask(&self, words: &[&str]) -> Result<String, String> {
        output(Command::new(self.brand).env(self.variable(), &self.address).args(words))
    }

    /// The ids of the containers that this process has made, running or not.
    pub fn containers_of(&self, process: u32) -> Vec<String> {
        let label = match self.brand {
            "docker" => r#"{{.ID}} {{.Label "sandbox-runner.owner"}}"#,
            _ => r#"{{.ID}} {{index .Labels "sandbox-runner.owner"}}"#,
        };
        let listed =
            self.ask(&["ps", "-a", "--filter=label=sandbox-runner.owner", "--format", label]);
        let ours = |line: &str| Some(line.split_once(&format!(" {process}@"))?.0.to_owned());
        listed.expect("the engine answers").lines().filter_map(ours).collect()
    }

    /// Makes the fixture's runs use this engine and the test image, and never pull.
    pub fn prepare(&self, fixture: &mut Fixture) -> Result<(), String> {
        let image = self.image(fixture.probe_path())?;
        fixture.env.push((self.variable().into(), self.address.clone()));
        fixture.flags.extend(["--pull", "never", "--image", &image].map(Into::into));
        Ok(())
    }

    /// An image with BusyBox in `/bin`, the probe's libraries, and `FROM_IMAGE=1`. It is imported
    /// once for each process, and removed when that ends, however it does.
    pub fn image(&self, probe: &str) -> Result<String, String> {
        type Imported = BTreeMap<Engine, Result<(String, Child), String>>;
        static IMPORTED: Mutex<Imported> = Mutex::new(BTreeMap::new());
        let mut imported = IMPORTED.lock().unwrap_or_else(PoisonError::into_inner);
        let image = imported.entry(self.clone()).or_insert_with(|| self.import(probe));
        image.as_ref().map(|image| image.0.clone()).map_err(Clone::clone)
    }

    fn import(&self, probe: &str) -> Result<(String, Child), String> {
        let directory = temporary_directory();
        let (root, archive) = (directory.path().join("root"), directory.path().join("image.tar"));
        fill(&root, probe)?;
        let mut tar = Command::new("tar");
        output(
            tar.args(["--owner=0", "--group=0", "-C"]).arg(&root).arg("-cf").arg(&archive).arg("."),
        )?;
        let name = format!("localhost/sandbox-test:{}", std::process::id());
        let archive = archive.to_string_lossy();
        self.ask(&[
            "import",
            "--change",
            "ENV FROM_IMAGE=1",
            "--change",
            "VOLUME /volume",
            &archive,
            &name,
        ])?;

        // The shell's standard input closes when this process ends, and it then removes the image.
        let mut remover = Command::new("sh");
        remover.args(["-c", r#"read -r _; exec "$0" rmi --force "$1""#, self.brand, &name]);
        remover.env(self.variable(), &self.address).process_group(0);
        remover.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok((name, remover.spawn().map_err(|error| error.to_string())?))
    }
}

fn fill(root: &Path, probe: &str) -> Result<(), String> {
    let busybox = output(Command::new("sh").args(["-c", "command -v busybox"]))?;
    let busybox = busybox.trim();
    let mut files = vec![(PathBuf::from(busybox), root.join("bin/busybox"))];
    for program in [probe, busybox] {
        // `ldd` fails for a static program.
        let needed = output(Command::new("ldd").arg(program)).unwrap_or_default();
        let libraries = needed.split_whitespace().filter_map(|word| word.strip_prefix('/'));
        files.extend(libraries.map(|path| (Path::new("/").join(path), root.join(path))));
    }
    for (from, to) in files {
        fs::create_dir_all(to.parent().expect("a directory")).expect("a new directory");
        fs::copy(from, to).expect("a copy");
    }
    for name in output(Command::new(busybox).arg("--list"))?.lines().filter(|it| *it != "busybox") {
        std::os::unix::fs::symlink("busybox", root.join("bin").join(name)).expect("a new symlink");
    }
    for name in ["etc", "volume"] {
        fs::create_dir(root.join(name)).expect("a new directory");
    }
    fs::write(root.join("etc/passwd"), "root:x:0:0::/root:/bin/sh\n").expect("a new file");
    Ok(())
}

fn output(command: &mut Command) -> Result<String, String> {
    match command.stdin(Stdio::null()).output() {
        Ok(it) if it.status.success() => Ok(String::from_utf8_lossy(&it.stdout).into()),
        Ok(it) => Err(format!("{command:?}: {}", String::from_utf8_lossy(&it.stderr))),
        Err(error) => Err(format!("{command:?}: {error}")),
    }
}
