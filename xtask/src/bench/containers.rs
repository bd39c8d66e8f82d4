//! What a container costs, against Docker's own CLI with the same settings.

use std::fs;

use anyhow::{Context, Result};

use super::{Bench, Target, interleaved_medians, time};
use crate::shell;

/// The `container` preset, as flags of `docker run`.
const DOCKER_RUN: &str = "docker run --rm --init --pull never --network none --read-only \
    --cap-drop ALL --security-opt no-new-privileges --log-driver none --cpus 2 --memory 1g \
    --memory-swap 1g --pids-limit 256 --tmpfs /tmp --tmpfs /var/tmp";

pub fn run(bench: &mut Bench) -> Result<()> {
    let image = format!("localhost/sandbox-bench:{}", std::process::id());
    import(&image)?;
    let times = measure(bench, &image);
    shell::output(shell::command("docker rmi").arg(&image))?;
    bench.ratio("true against docker run --rm", times?, "ms", Target::at_most(1.1));
    Ok(())
}

fn measure(bench: &Bench, image: &str) -> Result<[f64; 2]> {
    let mut ours =
        bench.sandbox(&format!("--preset container --pull never --image {image} -- /busybox true"));
    let mut theirs = bench.command(DOCKER_RUN);
    let workspace = bench.workspace().to_str().context("the workspace's path is not UTF-8")?;
    for (path, mode) in [("", "rw"), ("/.git", "rw"), ("/.git/hooks", "ro"), ("/.git/config", "ro")]
    {
        theirs.arg(format!("--volume={workspace}{path}:{workspace}{path}:{mode}"));
    }
    theirs.args(["--workdir", workspace, image, "/busybox", "true"]);
    interleaved_medians(20, [&mut || time(&mut ours), &mut || time(&mut theirs)])
}

/// Imports an image that contains only a static BusyBox.
fn import(image: &str) -> Result<()> {
    let directory = tempfile::tempdir()?;
    fs::copy("/bin/busybox", directory.path().join("busybox")).context("install busybox-static")?;
    shell::run(shell::command("tar -cf image.tar busybox").current_dir(&directory))?;
    shell::output(shell::command("docker import image.tar").arg(image).current_dir(&directory))?;
    Ok(())
}
