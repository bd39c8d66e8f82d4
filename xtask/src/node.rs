//! Compiling and checking the Node package.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{self, command};
use crate::workspace::VERSION;
use crate::{dev_build, files};

pub const DIRECTORY: &str = "crates/sandbox-runner/node";

/// Each program, its package on conda-forge, and where that package puts it.
const TOOLS: [(&str, &str, &str); 2] = [
    ("tsc", "typescript=5.9.3", "lib/node_modules/typescript/bin"),
    ("biome", "biome=2.4.10", "bin"),
];

/// CI's step.
pub fn check() -> Result<()> {
    manifest()?;
    let (path, types) = (path_with(&["tsc", "biome"])?, declarations()?);
    let in_package = |line| {
        let mut command = command(line);
        command.current_dir(DIRECTORY).env("PATH", &path);
        command
    };
    shell::run(&mut in_package("biome ci --error-on-warnings"))?;
    shell::run(in_package("tsc --typeRoots").arg(&types))?;

    let tests = files::beneath(Path::new(DIRECTORY).join("test"))?.into_iter();
    let tests = tests.filter(|it| it.to_string_lossy().ends_with(".test.mjs"));
    let mut node = in_package("node --test --test-reporter=spec --test-concurrency=2");
    node.arg("--test-timeout=300000").args(tests.map(|it| Path::new("test").join(it)));
    node.env("SANDBOX_RUNNER_BINARY", dev_build::runner()?);
    shell::run(node.env("SANDBOX_TEST_NODE_TYPES", types))
}

/// Writes the JavaScript and its declarations to `out`. Types are not checked, so only `tsc` is needed.
pub fn compile(out: &Path) -> Result<()> {
    let mut tsc = command("tsc --noCheck --project");
    shell::run(tsc.arg(DIRECTORY).arg("--outDir").arg(out).env("PATH", path_with(&["tsc"])?))
}

pub fn manifest() -> Result<Value> {
    let path = format!("{DIRECTORY}/package.json");
    let manifest: Value = serde_json::from_str(&files::read(&path)?)?;
    ensure!(manifest["version"] == VERSION, "set the version in {path} to {VERSION}");
    Ok(manifest)
}

/// Returns a `PATH` that has these of the `TOOLS`, and fetches those that are missing.
pub fn path_with(programs: &[&str]) -> Result<OsString> {
    let mut path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for (program, package, place) in TOOLS.iter().filter(|it| programs.contains(&it.0)) {
        let prefix = tools_directory().join(package);
        path.push(prefix.join(place));
        if !path.iter().any(|it| it.join(program).is_file()) {
            let mut fetch = command("micromamba create --yes --quiet --no-deps -c conda-forge");
            shell::run(fetch.arg("--prefix").arg(prefix).arg(package)).with_context(|| {
                format!("{program} is not on PATH; install {package} with npm, or micromamba")
            })?;
        }
    }
    Ok(env::join_paths(path)?)
}

/// Returns a directory of `@types`, which Debian's `nodejs` package holds.
fn declarations() -> Result<PathBuf> {
    let unpacked = tools_directory().join("types");
    if !unpacked.exists() {
        std::fs::create_dir_all(tools_directory())?;
        let download = tempfile::tempdir_in(tools_directory())?;
        let fetch = "apt-get download -qq -oAPT::Sandbox::User=root nodejs/bookworm && \
                     dpkg-deb --extract nodejs_*.deb .";
        shell::run(Command::new("sh").args(["-c", fetch]).current_dir(&download))?;
        let types = download.path().join("usr/share/nodejs/@types");
        // They are older than TypeScript 5.7, which gave typed arrays a parameter.
        let (file, old) = (types.join("node/buffer.d.ts"), "interface Buffer extends Uint8Array");
        files::write(&file, files::read(&file)?.replace(old, &format!("{old}<ArrayBuffer>")))?;
        std::fs::rename(types, &unpacked)?;
    }
    Ok(unpacked)
}

fn tools_directory() -> PathBuf {
    shell::target_dir().join("node-tools")
}
