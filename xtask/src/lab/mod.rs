//! `cargo xtask lab [MACHINE] [PASS...] [-- WORD...]`: the suites on other kernels and processors, under
//! QEMU. `guest.sh` is the machine's init, and defines the passes. Each suite gets the words too.
//!
//! `SANDBOX_LAB_KERNEL` names an unpacked kernel package to boot in place of the machine's, and
//! `SANDBOX_LAB_CPUS` sets the number of its processors.

mod debian;
mod image;
mod kernel;
pub mod kubernetes;
mod machines;
mod wine;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::shell;
use debian::Debian;
use machines::MACHINES;

const GUEST: &str = include_str!("guest.sh");
/// A stuck test prints a warning after a minute, so this much silence means that the guest has
/// hung.
const SILENCE: Duration = Duration::from_secs(100);
/// QEMU's emulation of two CPUs now and then locks the whole guest up, so it may be booted again.
const BOOTS: usize = 3;

/// Downloads and unpacks what these machines need, so that a later [`run`] finds it.
fn fetch(debian: &Debian, names: &[String]) -> Result<()> {
    let machines = MACHINES.map(|machine| (machine.name, machine));
    for (name, machine) in shell::select(&machines, names)? {
        debian.kernel(machine.kernel)?;
        (machine.qemu)(debian)?;
        if name == "aarch64" {
            machines::aarch64_packages(debian)?;
        }
    }
    Ok(())
}

pub fn run(words: &[String]) -> Result<()> {
    let directory = shell::target_dir().join("lab");
    std::fs::create_dir_all(&directory)?;
    let debian = Debian::new(&directory);
    if words.first().is_some_and(|word| word == "kubernetes") {
        return kubernetes::run(&words[1..]);
    }
    let mut parts = words.splitn(2, |word| word == "--");
    let (words, for_suites) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if words.first().is_some_and(|word| word == "fetch") {
        return fetch(&debian, &words[1..]);
    } else if words == ["wine"] {
        return wine::run(&debian, &directory);
    }
    let named = MACHINES.iter().find(|it| words.first().is_some_and(|word| word == it.name));
    let (machine, names) = named.map_or((&MACHINES[0], words), |it| (it, &words[1..]));
    let defaults: Vec<_> = machine.passes.split(' ').map(String::from).collect();
    let passes = GUEST.lines().filter_map(|line| line.strip_prefix("pass_")?.strip_suffix("() {"));
    let passes: Vec<_> = passes.map(|name| (name, ())).collect();
    let chosen = shell::select(&passes, if names.is_empty() { &defaults } else { names })?;
    let mut pending: Vec<_> = chosen.into_iter().map(|it| it.0).collect();

    let given = std::env::var_os("SANDBOX_LAB_KERNEL");
    let unpacked = given.map_or_else(|| debian.kernel(machine.kernel), |it| Ok(it.into()))?;
    let kernel = kernel::find(&unpacked)?;
    let programs = (machine.programs)(&debian)?;
    // Each lab has an image of its own, so that several can run at once.
    let own = tempfile::tempdir_in(&directory)?;
    let image = image::build(own.path(), &kernel, &programs)?;

    let mut failed = Vec::new();
    for _ in 0..BOOTS {
        let mut qemu = (machine.qemu)(&debian)?;
        qemu.arg("-kernel").arg(&kernel.image).arg("-initrd").arg(&image);
        let options = format!("console={} WORDS={}", machine.console, for_suites.join(","));
        if !boot(qemu, &options, &mut pending, &mut failed)? || pending.is_empty() {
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
    mut qemu: Command,
    options: &str,
    pending: &mut Vec<&'a str>,
    failed: &mut Vec<&'a str>,
) -> Result<bool> {
    // No network, no disk and no shared directory: the machine can touch nothing of the host's.
    let flags = "-accel tcg -m 2G -nodefaults -nic none -display none -serial stdio -no-reboot";
    let processors = std::env::var("SANDBOX_LAB_CPUS").unwrap_or("2".into());
    qemu.args(flags.split(' ')).args(["-smp", &processors, "-append"]);
    // QEMU translates code again for each address that it runs at, and mitigations are costly too.
    let usual = "loglevel=1 panic=-1 norandmaps mitigations=off init_on_alloc=0";
    qemu.arg(format!("{usual} {options} PASSES={}", pending.join(",")));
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
    ensure!(hung || status.success(), "QEMU ended with {status}");
    Ok(hung)
}
