//! The `undo` command.

use clap::Args;
use sandbox_kit::changes::{Checkpoint, CheckpointKind};
use sandbox_kit::policy::printable;
use sandbox_kit::{Changes, Error};

use super::{RestoreArgs, WorkspaceArg, age, print_restored};
use crate::console;

#[derive(Debug, Args)]
pub struct UndoArgs {
    /// List the checkpoints, and change nothing; * marks the one that `undo` returns to
    #[arg(long, conflicts_with_all = ["to", "force", "paths"])]
    list: bool,
    /// Return to this checkpoint
    #[arg(long, value_name = "ID")]
    to: Option<String>,
    #[command(flatten)]
    restore: RestoreArgs,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

pub fn undo(args: &UndoArgs) -> Result<i32, Error> {
    let changes = args.workspace.open()?;
    if args.list {
        return list(&changes, args.restore.json);
    }
    let restored =
        changes.undo(args.to.as_deref(), &args.workspace.restore(&changes, &args.restore)?)?;
    let (workspace, id) =
        (printable(changes.workspace()), restored.returned_to.clone().unwrap_or_default());
    print_restored(
        &restored,
        &args.restore,
        &format!("took {workspace} back to checkpoint {id}"),
        "returns to the state before",
    )
}

fn list(changes: &Changes, json: bool) -> Result<i32, Error> {
    let checkpoints = changes.checkpoints()?;
    if json {
        return console::json(
            &serde_json::json!({ "schema": "sandbox-checkpoints-v1", "checkpoints": checkpoints }),
        );
    } else if checkpoints.is_empty() {
        console::message(format!("{} has no checkpoint", printable(changes.workspace())));
        return Ok(0);
    }
    let line = |it: &Checkpoint| {
        let changed = match it.changed {
            _ if it.kind == CheckpointKind::Manual => String::new(),
            Some(counts) => format!("  ({counts})"),
            None => "  (not ended, or killed)".into(),
        };
        let mark = if it.is_next_to_undo { '*' } else { ' ' };
        format!("{:<4} {mark} {:>7}  {}{changed}", it.id, age(it.time), printable(&it.label))
    };
    console::print(checkpoints.iter().rev().map(line).collect::<Vec<_>>().join("\n"))
}
