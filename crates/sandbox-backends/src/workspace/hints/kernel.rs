//! Explains the failures that the seccomp filter causes.

use super::Failure;

const SANDBOXES: [&str; 3] = ["bwrap", "flatpak", "unshare"];
const BROWSERS: [&str; 6] =
    ["chrome", "chromium", "chromium-browser", "electron", "google-chrome", "puppeteer"];

/// The filter sends `SIGSYS` for nothing else. A shell reports that signal as an exit code.
pub(super) fn other_architecture(failure: &Failure<'_>) -> Option<String> {
    let exit = failure.exit;
    let hint = "SIGSYS ends a 32-bit program, whose system calls the sandbox cannot check; use a \
                64-bit build, or `--backend host` to run it unconfined";
    (exit.signal == Some(libc::SIGSYS) || exit.code == Some(128 + libc::SIGSYS))
        .then(|| hint.into())
}

pub(super) fn nested_sandbox(failure: &Failure<'_>) -> Option<String> {
    let cause = "a command cannot create user namespaces";
    if failure.mentions(&BROWSERS) && !failure.mentions(&["--no-sandbox"]) {
        return Some(format!(
            "{cause}; if the browser's own sandbox failed, start the browser with `--no-sandbox`"
        ));
    }
    let name = SANDBOXES.into_iter().find(|name| failure.mentions(&[name]))?;
    Some(format!("{cause}; if {name} needed one, leave {name} out or use `--backend host`"))
}
