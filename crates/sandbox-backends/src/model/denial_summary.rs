//! Summarises a run's denials in a few lines, grouped by directory, with the likeliest cause of a
//! failure first.

use std::path::Path;

use super::hints::{NO_RULE, path_flag};
use crate::{Denial, DenialKind, Operation, Report};

/// A command can cause any number of denials, and must not be able to fill the screen with them.
const MAX_GROUPS: usize = 10;
const MAX_NAMES: usize = 3;
const MAX_TEXT_LENGTH: usize = 300;

/// Denials of one kind, in one directory, for one reason.
struct Group<'a> {
    directory: Option<&'a Path>,
    denials: Vec<&'a Denial>,
}

impl Report {
    /// Returns the denials as a few lines that are safe to print on a terminal, each with the flag
    /// that would allow it. They are grouped by directory, the likeliest cause of a failure comes
    /// first, and routine probes are only counted.
    pub fn denial_summary(&self) -> Vec<String> {
        let (routine, notable): (Vec<_>, Vec<_>) = self.denials.iter().partition(|it| it.routine);
        // If no other denial explains a failure, a routine probe might, so the probes are listed.
        let list_routine = notable.is_empty() && !self.success();
        let (listed, counted) = if list_routine { (routine, notable) } else { (notable, routine) };
        let groups = ranked_groups(&listed);
        let (shown, rest) = groups.split_at(groups.len().min(MAX_GROUPS));

        let mut lines: Vec<_> = shown.iter().map(Group::line).collect();
        let more: usize = rest.iter().map(|group| group.denials.len()).sum();
        if more > 0 {
            lines.push(format!("{more} more were denied; --report lists them"));
        }
        if let Some(first) = counted.first() {
            let (count, example) = (counted.len(), escape_and_truncate(&first.target));
            lines.push(format!("routine probes denied: {count}, such as {example}"));
        }
        let with_fix = shown.iter().filter(|group| !group.fixes().is_empty()).count();
        let fixes = distinct(shown.iter().flat_map(Group::fixes));
        if more == 0 && with_fix > 1 && fixes.len() > 1 {
            lines.push(format!("together: {}", fixes.join(" ")));
        }
        lines
    }
}

/// Groups and sorts the denials. A program gives up soon after the denial that stops it, so the
/// latest comes first. Groups that contain only lookups such as `stat` come last.
fn ranked_groups<'a>(denials: &[&'a Denial]) -> Vec<Group<'a>> {
    let mut groups: Vec<Group<'_>> = Vec::new();
    for denial in denials {
        let path = Path::new(&denial.target);
        let directory = path.parent().filter(|_| path.has_root());
        let key = |it: &'a Denial| (it.kind, &it.rule, it.credential, it.fix.is_some());
        let fits = |it: &Group<'a>| {
            directory.is_some() && it.directory == directory && key(it.denials[0]) == key(denial)
        };
        let found = groups.iter().position(fits).map(|at| groups.remove(at));
        let mut group = found.unwrap_or(Group { directory, denials: Vec::new() });
        group.denials.push(denial);
        groups.push(group);
    }
    groups.reverse();
    groups
        .sort_by_key(|group| group.denials.iter().all(|it| it.operation == Some(Operation::Look)));
    groups
}

impl Group<'_> {
    fn line(&self) -> String {
        let first = self.denials[0];
        let doing = match (first.kind, first.operation) {
            (DenialKind::Read, Some(Operation::Execute)) if self.denials.len() == 1 => "executing ",
            (DenialKind::Read, _) => "reading ",
            (DenialKind::Write, _) => "writing ",
            (DenialKind::UnixSocket, _) => "connecting to ",
            _ => "",
        };
        let (what, them) = match self.directory.filter(|_| self.denials.len() > 1) {
            Some(directory) => (
                format!(
                    "{} in {}",
                    self.names(),
                    escape_and_truncate(&directory.to_string_lossy())
                ),
                "them",
            ),
            None => (escape_and_truncate(&first.target) + &times(first), "it"),
        };
        let advice = match self.fixes() {
            _ if first.credential => "; no flag is suggested for credentials".into(),
            fixes if fixes.is_empty() => String::new(),
            fixes => format!("; {} would allow {them}", fixes.join(" ")),
        };
        format!("denied {doing}{what} ({}){advice}", escape_and_truncate(&first.rule))
    }

    fn names(&self) -> String {
        let name = |it: &&Denial| {
            escape_and_truncate(it.target.rsplit('/').next().unwrap_or_default()) + &times(it)
        };
        let names: Vec<_> = self.denials.iter().take(MAX_NAMES).map(name).collect();
        match self.denials.len() - names.len() {
            0 => names.join(", "),
            more => format!("{} and {more} more", names.join(", ")),
        }
    }

    /// Returns the flags that would allow these denials. One flag for the directory replaces many,
    /// unless that directory is too broad.
    fn fixes(&self) -> Vec<String> {
        let mut fixes = distinct(self.denials.iter().filter_map(|it| it.fix.clone()));
        let name = match self.denials[0] {
            Denial { kind: DenialKind::Read, .. } => Some("--read"),
            Denial { kind: DenialKind::Write, rule, .. } if rule == NO_RULE => Some("--write"),
            _ => None,
        };
        let home = std::env::home_dir();
        let directory =
            self.directory.filter(|it| !sandbox_policy::internal::is_too_wide(it, home.as_deref()));
        if let Some((name, directory)) = name.zip(directory).filter(|_| fixes.len() > MAX_NAMES) {
            fixes = path_flag(name, directory).into_iter().collect();
        }
        fixes.retain(|fix| fix.len() <= MAX_TEXT_LENGTH);
        fixes.truncate(MAX_NAMES);
        fixes
    }
}

fn times(denial: &Denial) -> String {
    if denial.count > 1 { format!(" {} times", denial.count) } else { String::new() }
}

fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}

/// Escapes and truncates `text`. A custom backend, or a report that was read from a file, may not
/// have escaped it.
fn escape_and_truncate(text: &str) -> String {
    let text = sandbox_policy::printable(text);
    match text.char_indices().nth(MAX_TEXT_LENGTH) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Termination;

    fn read(path: &str) -> Denial {
        let fix = Some(format!("--read {path}"));
        Denial { fix, ..Denial::new(DenialKind::Read, path, NO_RULE) }
    }

    fn summary(exit_code: i32, denials: impl IntoIterator<Item = Denial>) -> Vec<String> {
        let mut report = Report::new(Termination::Exited);
        (report.exit_code, report.denials) = (Some(exit_code), denials.into_iter().collect());
        report.denial_summary()
    }

    #[test]
    fn groups_ranks_and_folds() {
        let key = Denial::new(DenialKind::Read, "/home/u/.ssh/id_rsa", "credentials");
        let denials = ["a", "b", "c", "d"].map(|name| read(&format!("/srv/data/{name}")));
        let denials = denials.into_iter().chain([
            Denial { credential: true, count: 2, ..key },
            Denial { routine: true, ..read("/home/u/.bashrc") },
            Denial { operation: Some(Operation::Look), ..read("/srv/stamp") },
        ]);
        assert_eq!(
            summary(1, denials),
            [
                "denied reading /home/u/.ssh/id_rsa 2 times (credentials); no flag is suggested for credentials",
                "denied reading a, b, c and 1 more in /srv/data (no rule grants it); --read /srv/data would allow them",
                "denied reading /srv/stamp (no rule grants it); --read /srv/stamp would allow it",
                "routine probes denied: 1, such as /home/u/.bashrc",
                "together: --read /srv/data --read /srv/stamp",
            ]
        );
    }

    #[test]
    fn a_probe_is_shown_only_where_nothing_else_explains_a_failure() {
        let probe = || [Denial { routine: true, ..read("/home/u/.bashrc") }];
        assert!(summary(0, probe())[0].starts_with("routine probes"));
        assert!(summary(1, probe())[0].contains("--read /home/u/.bashrc"));
    }

    #[test]
    fn a_whole_home_is_not_suggested_for_reading() {
        let lines = summary(1, ["a", "b", "c", "d"].map(|name| read(&format!("/home/u/{name}"))));
        assert!(lines[0].contains("; --read /home/u/a --read /home/u/b --read /home/u/c would"));
    }

    #[test]
    fn stays_short_and_printable() {
        let hostile = |at| read(&format!("/srv/{at}/\x1b[2J{}", "x".repeat(4000)));
        let text = summary(1, (0..500).map(hostile)).join("\n");
        assert!(text.len() < 5000 && !text.contains('\x1b'), "{text}");
        assert!(text.ends_with("490 more were denied; --report lists them"));
    }
}
