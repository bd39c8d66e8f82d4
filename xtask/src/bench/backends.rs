//! The other Linux backends, each against its nearest peer.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Bench, Target, interleaved_medians, time};
use crate::shell;

pub fn run(bench: &mut Bench) -> Result<()> {
    let on = |backend: &str| bench.sandbox(&format!("--backend {backend} -- /bin/true"));
    let (mut bubblewrap, mut plain) = (on("bubblewrap"), plain_bwrap(bench)?);
    let (mut landlock, mut namespaces) = (on("landlock"), on("namespaces"));

    let times =
        interleaved_medians(200, [&mut || time(&mut bubblewrap), &mut || time(&mut plain)])?;
    bench.ratio("bubblewrap against bwrap with its mounts", times, "ms", Target::at_most(1.5));
    let times =
        interleaved_medians(200, [&mut || time(&mut landlock), &mut || time(&mut namespaces)])?;
    bench.ratio("landlock against namespaces", times, "ms", Target::at_most(1.0));
    Ok(())
}

/// `bwrap` with the options that `explain` shows, less those that are there for the init.
fn plain_bwrap(bench: &Bench) -> Result<Command> {
    let mut explain = bench.sandbox("explain --json --backend bubblewrap");
    let plan: Value = serde_json::from_str(&shell::output(explain.stdout(Stdio::piped()))?)?;
    let steps = plan["steps"].as_array().context("the plan has no steps")?;
    let options = steps.iter().filter_map(|step| step.as_str()?.strip_prefix("  "));
    let options: Vec<_> = options.filter(|line| !line.starts_with("--cap-add")).collect();
    // A generated file comes on a file descriptor. Any other file costs the same mount.
    let options =
        options.join(" ").replace("--perms 0644 --ro-bind-data FD", "--ro-bind /dev/null");
    let options = options.replace("--as-pid-1", "");
    ensure!(!options.contains('\''), "a path needs quoting; set HOME and TMPDIR to plain ones");
    Ok(bench.command(&format!("bwrap {options} /bin/true")))
}
