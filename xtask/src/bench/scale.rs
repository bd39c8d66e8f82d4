//! How time and memory grow with ten times the rules, or ten times the files under a deny glob.

use std::fs;
use std::process::Command;

use anyhow::Result;

use super::startup::peak_memory_of;
use super::{Bench, Target, interleaved_medians, time};

/// The growth that counts as linear for ten times the input.
const GROWTH: f64 = 12.0;

pub fn run(bench: &mut Bench) -> Result<()> {
    for count in [100, 1000] {
        let directory = bench.workspace().join(format!("rules-{count}"));
        let mut policy = String::from("[filesystem]\ndeny = [\n");
        for index in 0..count {
            fs::create_dir_all(directory.join(format!("{index}")))?;
            fs::write(directory.join(format!("{index}/secret")), "")?;
            policy += &format!("\"{index}/secret\",\n");
        }
        fs::write(bench.workspace().join(format!("rules-{count}.toml")), policy + "]")?;
    }
    let flags = [1000, 100].map(|it| format!("--workspace rules-{it} --policy rules-{it}.toml"));
    compare(bench, "1,000 rules against 100", flags)?;

    // Of each hundred directories, one holds only matches, and one holds a match among other files.
    for count in [20_000, 200_000] {
        for index in 0..count {
            let (directory, file) = (index / 100, index % 100);
            let path = bench.workspace().join(format!(
                "files-{count}/{}/{}",
                directory / 100,
                directory % 100
            ));
            let matches = directory % 100 == 0 || (directory % 100, file) == (1, 0);
            if file == 0 {
                fs::create_dir_all(&path)?;
            }
            fs::write(path.join(format!("{file}.{}", if matches { "key" } else { "txt" })), "")?;
        }
    }
    for (what, glob) in [("a few", "**/*.key"), ("all", "**/*.*")] {
        let flags =
            [200_000, 20_000].map(|count| format!("--workspace files-{count} --deny {glob}"));
        compare(
            bench,
            &format!("200,000 files against 20,000, of which a glob matches {what}"),
            flags,
        )?;
    }
    Ok(())
}

fn compare(bench: &mut Bench, what: &str, flags: [String; 2]) -> Result<()> {
    let [mut large, mut small] =
        flags.each_ref().map(|it| bench.sandbox(&format!("{it} -- /bin/true")));
    let times = interleaved_medians(7, [&mut || time(&mut large), &mut || time(&mut small)])?;
    bench.ratio(&format!("{what}, time"), times, "ms", Target::at_most(GROWTH));

    let waiting = |flags: &str| -> Command {
        let mut command = bench.sandbox(&format!("{flags} -- /bin/sh -c"));
        command.arg("echo; exec cat");
        command
    };
    let peaks = [peak_memory_of(waiting(&flags[0]))?, peak_memory_of(waiting(&flags[1]))?];
    bench.ratio(&format!("{what}, memory"), peaks, "MiB", Target::at_most(GROWTH));
    Ok(())
}
