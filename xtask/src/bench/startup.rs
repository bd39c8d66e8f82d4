//! What it costs to confine a command that does nothing.

use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::{Bench, Target, interleaved_medians, time};

pub fn run(bench: &mut Bench) -> Result<()> {
    for (flags, most) in [
        ("", 0.75),
        ("--allow-host example.com ", 1.0),
        ("--memory 512M --pids 256 ", 1.0),
        ("--backend landlock ", 1.0),
    ] {
        let words = format!("{flags}-- /bin/true");
        let (mut ours, mut theirs) = (bench.sandbox(&words), bench.bubblewrap("/bin/true"));
        let times = interleaved_medians(500, [&mut || time(&mut ours), &mut || time(&mut theirs)])?;
        bench.ratio(&format!("{words} against bubblewrap"), times, "ms", Target::at_most(most));
    }

    let [peak] = interleaved_medians(9, [&mut || peak_memory(bench)])?;
    bench.figure("the runner's peak memory", peak, "MiB", Target::at_most(6.0));
    Ok(())
}

fn peak_memory(bench: &Bench) -> Result<f64> {
    let mut command = bench.sandbox("-- /bin/sh -c");
    command.arg("echo; exec cat");
    peak_memory_of(command)
}

/// The runner's peak in MiB, for a command that prints when it is ready and then reads its input.
/// Read while the command runs, since the count that `wait4` gives includes other processes.
pub fn peak_memory_of(mut command: Command) -> Result<f64> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut runner = command.spawn()?;
    runner.stdout.as_mut().context("no pipe")?.read_exact(&mut [0])?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", runner.id()))?;
    ensure!(runner.wait()?.success(), "the runner failed");
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(peak.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
