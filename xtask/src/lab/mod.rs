//! `cargo xtask lab [PASS...]`: the suites on Debian's 6.1 kernel under QEMU, which has cgroup v2
//! and Landlock ABI 2. `guest.sh` is the machine's init, and defines the passes.
//!
//! `SANDBOX_LAB_KERNEL` names an unpacked kernel package to boot in its place.

mod image;
mod kernel;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell;

const GUEST: &str = include_str!("guest.sh");
/// A stuck test prints a warning after a minute, so this much silence means that the guest has
/// hung.
/// QEMU's emulation of two CPUs now and then locks the whole guest up.
const SILENCE: Duration = Duration::from_secs(100);
const BOOTS: usize = 3;

pub fn run(names: &[String]) -> Result<()> {
    let passes = GUEST.lines().filter_map(|line| line.strip_prefix("pass_")?.strip_suffix("() {"));
    let passes: Vec<_> = passes.map(|name| (name, ())).collect();
    let mut pending: Vec<_> = shell::select(&passes, names)?.into_iter().map(|it| it.0).collect();

    let directory = shell::target_dir().join("lab");
    std::fs::create_dir_all(&directory)?;
    let kernel = kernel::fetch(&directory)?;
    let image = image::build(&directory, &kernel)?;

    let mut failed = Vec::new();
    for _ in 0..BOOTS {
        if !boot(&kernel.image, &image, &mut pending, &mut failed)? || pending.is_empty() {
            break;
        }
        println!("the machine hangs; booting again for {}", pending.join(", "));
    }
    failed.append(&mut pending);
    ensure!(failed.is_empty(), "these passes failed or never ended: {}", failed.join(", "));
    Ok(())
}

/// Runs the pending passes, and returns whether the guest hung. A failed pass is never retried.
fn boot<'a>(
    kernel: &Path,
    image: &Path,
    pending: &mut Vec<&'a str>,
    failed: &mut Vec<&'a str>,
) -> Result<bool> {
    // No network, no disk and no shared directory: the machine can touch nothing of the host's.
    let mut qemu = shell::command(
        "qemu-system-x86_64 -accel tcg -cpu qemu64 -smp 2 -m 2G \
         -nodefaults -nic none -display none -serial stdio -no-reboot",
    );
    qemu.arg("-kernel").arg(kernel).arg("-initrd").arg(image).arg("-append");
    // QEMU translates code again for each address that it runs at, and mitigations are costly too.
    let options = "console=ttyS0 loglevel=1 panic=-1 norandmaps mitigations=off init_on_alloc=0";
    qemu.arg(format!("{options} PASSES={}", pending.join(",")));
    let machine = qemu.stdin(Stdio::null()).stdout(Stdio::piped()).spawn();
    let mut machine = machine.context("cannot start QEMU")?;

    let console = BufReader::new(machine.stdout.take().context("no pipe")?);
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || console.split(b'\n').try_for_each(|line| sender.send(line)));
    let start = Instant::now();
    let hung = loop {
        let line = match lines.recv_timeout(SILENCE) {
            Ok(line) => String::from_utf8_lossy(&line?).trim_end().to_owned(),
            Err(ending) => break ending == mpsc::RecvTimeoutError::Timeout,
        };
        println!("{:4.0} s  {line}", start.elapsed().as_secs_f64());
        failed.extend(pending.extract_if(.., |pass| line == format!("lab: {pass} FAILED")));
        pending.retain(|pass| line != format!("lab: {pass} passed"));
    };
    if hung {
        machine.kill()?;
    }
    let status = machine.wait()?;
    ensure!(hung || status.success(), "qemu-system-x86_64 ended with {status}");
    Ok(hung)
}
