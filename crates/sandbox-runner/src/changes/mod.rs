//! The `diff`, `undo` and `stage` commands.

mod diff;
mod highlight;
mod pager;
mod stage;
mod undo;

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::Args;
use sandbox_kit::changes::{Counts, Restore, Restored, Review};
use sandbox_kit::policy::{Places, printable};
use sandbox_kit::{Changes, Error, ErrorKind};

use crate::console;
pub use diff::{DiffArgs, diff};
pub use stage::{StageArgs, stage};
pub use undo::{UndoArgs, undo};

/// The most files that are pointed out in each list, since a command can make any number.
const MAX_REVIEW_LINES: usize = 20;

#[derive(Debug, Args)]
struct WorkspaceArg {
    /// The workspace [default: the current directory, or the nearest above it that has changes recorded]
    #[arg(long, value_name = "DIR", global = true)]
    workspace: Option<PathBuf>,
}

#[derive(Debug, Args)]
struct RestoreArgs {
    /// Overwrite the paths that conflict; what they hold is kept in a checkpoint
    #[arg(long)]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Change only these paths
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl WorkspaceArg {
    fn open(&self) -> Result<Changes, Error> {
        let mut changes =
            self.workspace.as_ref().map_or_else(|| Changes::find("."), Changes::open)?;
        changes.on_notice(|line| console::message(line));
        if io::stderr().is_terminal() {
            changes.on_progress(|line| console::message(line));
        }
        Ok(changes)
    }

    /// A relative path starts at the current directory, or at a workspace that was named.
    fn restore(&self, changes: &Changes, args: &RestoreArgs) -> Result<Restore, Error> {
        let (workspace, current) = (changes.workspace(), std::env::current_dir().ok());
        let base = Places::new(
            current.as_deref().filter(|_| self.workspace.is_none()).unwrap_or(workspace),
        );
        let inside = |path: &PathBuf| {
            let absolute = base
                .absolute(&Path::new(".").join(path))
                .ok()
                .filter(|_| !path.as_os_str().is_empty());
            absolute.and_then(|it| Some(it.strip_prefix(workspace).ok()?.into())).ok_or_else(|| {
                let (path, workspace) = (printable(path), printable(workspace));
                Error::new(
                    ErrorKind::InvalidArgument,
                    format!("\"{path}\" is not a path in the workspace {workspace}"),
                )
            })
        };
        let mut restore = Restore::default();
        (restore.force, restore.paths) =
            (args.force, args.paths.iter().map(inside).collect::<Result<_, _>>()?);
        Ok(restore)
    }
}

/// Prints what an undo or an apply did. `done` begins the last line, and `way_back` ends it.
fn print_restored(
    restored: &Restored,
    args: &RestoreArgs,
    done: &str,
    way_back: &str,
) -> Result<i32, Error> {
    restored.notes.iter().for_each(console::message);
    if args.json {
        return console::json(restored);
    }
    let changes = restored.changes.iter().map(|it| format!("{:8} {}", it.kind, shown(&it.path)));
    let id = &restored.checkpoint;
    let last = match restored.changes.is_empty() && restored.git.total() == 0 {
        true => format!("{done}, which changes nothing"),
        false => format!("{done}; `sandbox-runner undo --to {id}` {way_back}"),
    };
    console::print(
        changes.chain(describe_git(restored.git)).chain([last]).collect::<Vec<_>>().join("\n"),
    )
}

fn shown(path: &Path) -> String {
    if path.as_os_str().is_empty() { ".".into() } else { printable(path) }
}

fn describe_git(counts: Counts) -> Option<String> {
    (counts.total() > 0).then(|| format!("in .git: {counts}"))
}

fn describe_review(review: &[Review]) -> impl Iterator<Item = String> {
    // Thousands of new executables must not push a build script out of sight.
    let mut review: Vec<_> = review.iter().collect();
    review.sort_by_key(|it| (it.reason.contains("executable"), it.path.iter().count()));
    let more = review.len().checked_sub(MAX_REVIEW_LINES + 1);
    let lines = review
        .into_iter()
        .take(MAX_REVIEW_LINES)
        .map(|it| format!("review: {} {}", shown(&it.path), it.reason));
    lines.chain(more.map(|it| format!("review: {} more files, which `diff --json` lists", it + 1)))
}

fn age(time: SystemTime) -> String {
    let seconds = time.elapsed().unwrap_or_default().as_secs();
    let (size, unit) = [(86_400, "d"), (3600, "h"), (60, "m")]
        .into_iter()
        .find(|it| seconds >= it.0)
        .unwrap_or((1, "s"));
    format!("{}{unit} ago", seconds / size)
}
