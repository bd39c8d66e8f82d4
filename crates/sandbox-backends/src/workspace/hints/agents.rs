//! Explains a failure for lack of the user's ssh or gpg agent.

use sandbox_fs::Dir;
use sandbox_policy::NetworkMode;

use super::{Failure, GIT_FATAL};
use crate::resolve::controlling_places;
use crate::resolve::git::parser;

/// The exit code of ssh when it cannot log in.
const SSH_ERROR: i32 = 255;

const PASS_SSH_AGENT: &str = r#"`--allow-socket "$SSH_AUTH_SOCK" --env SSH_AUTH_SOCK`"#;

pub(super) fn ssh(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    let logs_in = match failure.exit.code? {
        SSH_ERROR => failure.mentions(&["ssh", "scp", "sftp", "rsync"]),
        GIT_FATAL => failure.mentions(&["push", "pull", "fetch", "clone", "ls-remote"]),
        _ => false,
    };
    let has_agent = job.verdicts.iter().any(|it| it.name == "SSH_AUTH_SOCK");
    // With the network off, an agent would not have helped.
    (logs_in
        && has_agent
        && job.sockets.is_empty()
        && job.policy().network_mode() != NetworkMode::Off)
        .then(|| format!("your ssh keys are hidden; if ssh needed them, add {PASS_SSH_AGENT}"))
}

pub(super) fn signing(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    if failure.exit.code != Some(GIT_FATAL)
        || !failure.mentions(&["commit", "tag", "merge", "rebase", "cherry-pick", "revert"])
        || !job.sockets.is_empty()
    {
        return None;
    }
    let own = job.workspace().map(|workspace| workspace.join(".git/config"));
    let entries = job.git.scope.global_configs.iter().chain(&own).filter_map(|path| {
        let (path, _) = controlling_places(path);
        let text =
            Dir::open(path.parent()?).ok()?.read(path.file_name()?, parser::MAX_SIZE).ok()?;
        Some(parser::parse(&text).ok()?.entries)
    });
    let entries: Vec<_> = entries.flatten().collect();
    let last = |section, name| {
        let entry = entries.iter().rfind(|entry| entry.is(section, name))?;
        Some(entry.value.as_deref().unwrap_or(b"true").to_ascii_lowercase())
    };
    let signs = |section| {
        last(section, "gpgsign").is_some_and(|it| matches!(&*it, b"true" | b"yes" | b"on" | b"1"))
    };
    if !(signs("commit") || signs("tag") || failure.mentions(&["-S", "--gpg-sign", "--sign"])) {
        return None;
    }
    let cause = "your signing key is hidden; if git needed it, add";
    Some(match last("gpg", "format").as_deref() {
        Some(b"ssh") => format!("{cause} {PASS_SSH_AGENT}"),
        _ => format!("{cause} `--no-gpg-sign` to its command, and sign outside the sandbox"),
    })
}
