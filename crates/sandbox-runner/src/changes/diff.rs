//! The `diff` command.

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::Args;
use sandbox_kit::changes::Diff;
use sandbox_kit::{Error, ErrorKind};

use super::highlight::Highlighter;
use super::pager::Pager;
use super::{MAX_REVIEW_LINES, WorkspaceArg, describe_git, describe_review, shown};
use crate::console;

#[derive(Debug, Args)]
pub struct DiffArgs {
    /// Show all that has changed since this checkpoint, which `undo --list` names
    #[arg(long, value_name = "ID")]
    since: Option<String>,
    /// Show what applying this stage would change
    #[arg(long, value_name = "NAME", conflicts_with = "since")]
    stage: Option<String>,
    /// Print a line for each path, in place of a patch
    #[arg(long)]
    stat: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "stat")]
    json: bool,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn diff(args: &DiffArgs) -> Result<i32, Error> {
    let changes = args.workspace.open()?;
    let diff = match &args.stage {
        Some(name) => changes.diff_stage(name)?,
        None => changes.diff(args.since.as_deref())?,
    };
    if args.json {
        return console::json(&diff);
    }
    let write = |out: &mut dyn Write| {
        if args.stat { diff.write_stat(out) } else { diff.write_patch(out) }
            .and_then(|()| out.flush())
    };
    let written = if !io::stdout().is_terminal() {
        write(&mut BufWriter::new(io::stdout().lock()))
    } else if let Some(mut pager) = (!diff.changes().is_empty()).then(Pager::start).flatten() {
        write(&mut Highlighter::new(&mut pager))
    } else {
        write(&mut Highlighter::new(io::stdout().lock()))
    };
    // These come last, where they are seen after a long patch.
    remarks(&diff).for_each(console::message);
    match written {
        Err(error) if error.kind() == io::ErrorKind::Other => {
            Err(Error::new(ErrorKind::Setup, error.to_string()))
        }
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(console::cannot_print(error))
        }
        _ => Ok(0),
    }
}

fn remarks(diff: &Diff) -> impl Iterator<Item = String> {
    let omitted = diff.omitted().map(|(path, why)| format!("not shown: {} ({why})", shown(path)));
    let conflicts = diff
        .conflicts()
        .iter()
        .map(|it| format!("conflict: {} has changed outside the stage too", shown(it)));
    (describe_git(diff.git()).into_iter())
        .chain(omitted.take(MAX_REVIEW_LINES))
        .chain(describe_review(diff.review()))
        .chain(conflicts.take(MAX_REVIEW_LINES))
}
