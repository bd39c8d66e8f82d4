//! The `stage` commands.

use clap::{Args, Subcommand};
use sandbox_kit::changes::StageInfo;
use sandbox_kit::policy::printable;
use sandbox_kit::{Changes, Error};

use super::{RestoreArgs, WorkspaceArg, age, describe_review, print_restored};
use crate::console;

#[derive(Debug, Args)]
pub struct StageArgs {
    #[command(subcommand)]
    action: StageAction,
    #[command(flatten)]
    workspace: WorkspaceArg,
}

#[derive(Debug, Subcommand)]
enum StageAction {
    /// List the workspace's stages
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Make a stage's changes in the workspace, and remove the stage; `undo` takes that back
    Apply {
        /// The stage's name
        name: String,
        #[command(flatten)]
        restore: RestoreArgs,
    },
    /// Remove a stage with all its changes
    Discard {
        /// The stage's name
        name: String,
    },
    /// Copy a stage, so that another attempt can go on from there
    Fork {
        /// The stage's name
        name: String,
        /// The copy's name
        new: String,
    },
}

pub fn stage(args: &StageArgs) -> Result<i32, Error> {
    let changes = args.workspace.open()?;
    match &args.action {
        StageAction::List { json } => list(&changes, *json),
        StageAction::Apply { name, restore } => {
            let restored = changes.apply(name, &args.workspace.restore(&changes, restore)?)?;
            describe_review(&restored.review).for_each(console::message);
            let remains =
                !restore.paths.is_empty() && changes.stages()?.iter().any(|it| it.name == *name);
            let done = format!("applied {}the stage {name}", if remains { "part of " } else { "" });
            print_restored(&restored, restore, &done, "takes that back")
        }
        StageAction::Discard { name } => changes.discard(name).map(|()| 0),
        StageAction::Fork { name, new } => changes.fork(name, new).map(|()| 0),
    }
}

fn list(changes: &Changes, json: bool) -> Result<i32, Error> {
    let stages = changes.stages()?;
    if json {
        return console::json(
            &serde_json::json!({ "schema": "sandbox-stages-v1", "stages": stages }),
        );
    }
    let Some(width) = stages.iter().map(|it| it.name.len()).max() else {
        console::message(format!("{} has no stage", printable(changes.workspace())));
        return Ok(0);
    };
    let line = |it: &StageInfo| {
        let changed = changes
            .diff_stage(&it.name)
            .map_or_else(|error| error.to_string(), |diff| diff.changed().to_string());
        let (kind, state) =
            (if it.is_copy { "copy" } else { "overlay" }, if it.in_use { " (in use)" } else { "" });
        format!("{:width$}  {kind:7}  {:>7}  {changed}{state}", it.name, age(it.created))
    };
    console::print(stages.iter().map(line).collect::<Vec<_>>().join("\n"))
}
