//! What a run costs a large program with many threads, against a small one under the same load.

use anyhow::Result;

use super::{Bench, Target, interleaved_medians};
use crate::shell;

/// With `SANDBOX_BENCH_RUNNER`, the `host_program` example is taken from beside it.
pub fn run(bench: &mut Bench) -> Result<()> {
    if std::env::var_os("SANDBOX_BENCH_RUNNER").is_none() {
        let build = "cargo build --release -p sandbox-runner -p sandbox-kit --example host_program";
        shell::run(&mut shell::command(build))?;
    }
    let program = bench.runner.with_file_name("examples/host_program");
    for manner in ["sleeping", "busy"] {
        // Sleeping threads are no load, so there the small program has none.
        let small = if manner == "busy" { "0 16 busy" } else { "0 0 sleeping" };
        let measure = |args: &str| -> Result<f64> {
            let mut command = bench.quiet(&program);
            command.args(args.split(' ')).stdout(std::process::Stdio::piped());
            Ok(shell::output(&mut command)?.trim().parse()?)
        };
        let large = format!("2048 16 {manner}");
        let times = interleaved_medians(3, [&mut || measure(&large), &mut || measure(small)])?;
        bench.ratio(&format!("2 GiB and 16 {manner} threads"), times, "ms", Target::at_most(1.5));
    }
    Ok(())
}
