//! What the C ABI adds to a run, and how large the binary is.

use std::path::Path;

use anyhow::Result;

use super::{Bench, Target, interleaved_medians, time};
use crate::c_api;
use crate::shell::{self, command};

const LINUX_FEATURES: &str = "namespaces,landlock,bubblewrap,host";
const RUNS: u32 = 20;

/// With `SANDBOX_BENCH_RUNNER`, the library and the `repeat` example are taken from beside it.
pub fn c_abi(bench: &mut Bench) -> Result<()> {
    if std::env::var_os("SANDBOX_BENCH_RUNNER").is_none() {
        let build = "cargo build --release -p sandbox-runner -p sandbox-ffi --lib --example repeat";
        shell::run(&mut command(build))?;
    }
    let (built, scratch) = (bench.runner.with_file_name(""), tempfile::tempdir()?);
    let in_c = scratch.path().join("repeat");
    c_api::compile("cc -O2", &["benches/repeat.c"], &built, &in_c)?;

    let [mut ours, mut theirs] = [in_c, built.join("examples/repeat")].map(|program| {
        let mut command = bench.quiet(&program);
        command.arg(RUNS.to_string());
        command
    });
    let times = interleaved_medians(31, [&mut || time(&mut ours), &mut || time(&mut theirs)])?;
    let each = times.map(|time| time / f64::from(RUNS));
    bench.ratio("a run from C against one from Rust", each, "ms", Target::at_most(1.1));
    Ok(())
}

pub fn size(bench: &mut Bench) -> Result<()> {
    bench.figure("the binary", mebibytes(&bench.runner)?, "MiB", Target::at_most(8.0));

    let mut build = command("cargo build --profile small -p sandbox-runner --no-default-features");
    shell::run(build.args(["--features", LINUX_FEATURES]))?;
    let size = mebibytes(&shell::target_dir().join("small/sandbox-runner"))?;
    bench.figure(&format!("with only {LINUX_FEATURES}"), size, "MiB", Target::at_most(3.0));
    Ok(())
}

fn mebibytes(file: &Path) -> Result<f64> {
    Ok(file.metadata()?.len() as f64 / f64::from(1 << 20))
}
