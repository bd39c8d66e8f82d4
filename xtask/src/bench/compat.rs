//! What the envelope, a call and a replayed snapshot cost beside a plain run.

use std::fs::{self, File};

use anyhow::Result;

use super::{Bench, Target, interleaved_medians, time};

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut plain = bench.sandbox("-- /bin/echo 1");
    let mut exec = bench.sandbox(r#"--exec {"program":"/bin/echo","args":["1"],"workspace":"."}"#);
    let mut call = bench.sandbox("call --memory 0 --cpus 0 --pids 0 -- /bin/echo 1");
    let input = bench.workspace().join("input.json");
    fs::write(&input, "{}")?;
    let mut call = || time(call.stdin(File::open(&input)?));
    let [plain, exec, call] =
        interleaved_medians(300, [&mut || time(&mut plain), &mut || time(&mut exec), &mut call])?;
    bench.ratio("--exec against a plain run", [exec, plain], "ms", Target::at_most(1.2));
    bench.ratio(
        "call without limits against a plain run",
        [call, plain],
        "ms",
        Target::at_most(1.2),
    );
    replay(bench)
}

/// The start-up file takes a fifth of a second, as one that loads a version manager does.
fn replay(bench: &mut Bench) -> Result<()> {
    let home = tempfile::tempdir()?;
    let functions: String = (0..100).map(|n| format!("f{n}() {{ echo {n}; }}\n")).collect();
    fs::write(home.path().join(".bash_profile"), functions + "sleep 0.2\n")?;
    let [mut take, mut replayed, mut login] = [
        "snapshot --shell bash --output state",
        "--snapshot state --shell bash -- f7",
        "--read ~/.bash_profile -- bash -lc f7",
    ]
    .map(|words| bench.sandbox(words));
    for command in [&mut take, &mut replayed, &mut login] {
        command.env("HOME", home.path());
    }
    time(&mut take)?;
    let times = interleaved_medians(20, [&mut || time(&mut replayed), &mut || time(&mut login)])?;
    bench.ratio("a replay against a login shell", times, "ms", Target::at_most(0.1));
    Ok(())
}
