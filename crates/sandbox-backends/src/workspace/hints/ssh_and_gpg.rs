//! Explains a failure for lack of the user's ssh or gpg agent.

use sandbox_policy::{Access, NetworkMode};

use super::{Failure, GIT_FATAL};
use crate::resolve::git::parser::Entry;
use crate::resolve::{FileKind, controlling_places};

/// The exit code of ssh when it cannot log in.
const SSH_ERROR: i32 = 255;

const PASS_SSH_AGENT: &str = r#"--allow-socket "$SSH_AUTH_SOCK" --env SSH_AUTH_SOCK"#;
const READ_KNOWN_HOSTS: &str = "--read ~/.ssh/known_hosts";

pub(super) fn ssh(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    let logs_in = match failure.exit.code? {
        SSH_ERROR => failure.mentions(&["ssh", "scp", "sftp", "rsync"]),
        GIT_FATAL => failure.mentions(&["push", "pull", "fetch", "clone", "ls-remote"]),
        _ => false,
    };
    // With the network off, neither flag would have helped.
    if !logs_in || job.policy().network_mode() == NetworkMode::Off {
        return None;
    }
    let has_agent = job.verdicts.iter().any(|it| it.name == "SSH_AUTH_SOCK");
    let known_hosts =
        job.home.as_ref().map(|it| controlling_places(&it.join(".ssh/known_hosts")).0);
    let lacks_hosts = known_hosts
        .is_some_and(|it| job.access(&it) == Access::None && FileKind::at(&it) != FileKind::Absent);
    let (hidden, flags) = match (has_agent, job.sockets.is_empty(), lacks_hosts) {
        (true, true, true) => ("ssh keys", format!("{PASS_SSH_AGENT} {READ_KNOWN_HOSTS}")),
        (true, true, false) => ("ssh keys", PASS_SSH_AGENT.into()),
        (true, false, true) => ("known hosts", READ_KNOWN_HOSTS.into()),
        _ => return None,
    };
    Some(format!("your {hidden} are hidden; if ssh needed them, add `{flags}`"))
}

pub(super) fn signing(failure: &Failure<'_>) -> Option<String> {
    let job = failure.job;
    let is_tag = failure.mentions(&["tag"]);
    let is_commit = failure.mentions(&["commit", "merge", "rebase", "cherry-pick", "revert"]);
    // A rebase that cannot sign stops as it does for a conflict.
    let code = failure.exit.code?;
    let has_failed = code == GIT_FATAL || code == 1 && failure.mentions(&["rebase"]);
    if !has_failed || !(is_tag || is_commit) || !job.sockets.is_empty() {
        return None;
    }
    let (users, own) = failure.git_settings();
    // Any of the user's values may be the one that counts, since includes have conditions.
    let is_set = |section, name, values: &[&str]| {
        let is_key = |entry: &&Entry| entry.is(section, name);
        let matches = |entry: &Entry| {
            let value = entry.value.as_deref().unwrap_or(b"true");
            values.iter().any(|it| value.eq_ignore_ascii_case(it.as_bytes()))
        };
        own.iter().rfind(is_key).map_or_else(|| users.iter().filter(is_key).any(matches), matches)
    };
    let signs = |section, letters: &[char]| {
        let is_option = |word: &&str| {
            word.starts_with('-') && !word.starts_with("--") && word.contains(letters)
        };
        is_set(section, "gpgsign", &["true", "yes", "on", "1"])
            || failure.words.iter().any(is_option)
    };
    if !(is_commit && signs("commit", &['S'])
        || is_tag && signs("tag", &['s', 'u'])
        || failure.mentions(&["--gpg-sign", "--sign"]))
    {
        return None;
    }
    let cause = "your signing key is hidden; if git needed it, add";
    let unsigned = if is_commit { "--no-gpg-sign" } else { "--no-sign" };
    Some(if is_set("gpg", "format", &["ssh"]) {
        format!("{cause} `{PASS_SSH_AGENT}`")
    } else {
        format!("{cause} `{unsigned}` to its command, and sign outside the sandbox")
    })
}
