//! Shell scripts, run in a sandbox or on the host. Each stops at its first command that fails.

use crate::{Fixture, Outcome};

/// Runs a script in a sandbox with these flags.
pub fn sh(fx: &Fixture, flags: &[&str], script: &str) -> Outcome {
    fx.sandbox(flags).run(&["sh", "-ec", script])
}

/// Runs a script with no sandbox.
pub fn try_on_host(fx: &Fixture, script: &str) -> Outcome {
    fx.unconfined("sh").args(["-ec", script]).output()
}

/// Runs a script that must succeed with no sandbox, and returns what it printed.
#[track_caller]
pub fn on_host(fx: &Fixture, script: &str) -> String {
    try_on_host(fx, script).exits(0).stdout.trim_end().to_owned()
}

/// Returns a shell command that writes `NAME-VERSION-py3-none-any.whl` in its current directory.
/// Its one source `file` is `NAME.py` or `NAME/__init__.py`, and prints `text` when it is imported.
pub fn make_wheel(file: &str, version: u32, text: &str) -> String {
    const PROGRAM: &str = r#"
import sys, zipfile
file, version, text = sys.argv[1:]
name = file.split("/")[0].split(".")[0]
info = f"{name}-{version}.dist-info"
files = {
    file: f"print({text!r})",
    f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
    f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
}
files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
with zipfile.ZipFile(f"{name}-{version}-py3-none-any.whl", "w") as wheel:
    for path, contents in files.items():
        wheel.writestr(path, contents)
"#;
    format!("python3 -c '{PROGRAM}' {file} {version} {text}")
}
