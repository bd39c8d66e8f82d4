//! Verbs that use up resources. Each is bounded, so it is harmless where no limit holds.

use std::hint::black_box;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use crate::{Args, Attempt, value};

pub fn attempt(verb: &str, args: Args<'_>) -> Attempt {
    match verb {
        // Takes a size in MiB, which stays resident until the process ends.
        "allocate" => {
            for _ in 0..args.parse(0) {
                black_box(vec![1_u8; 1 << 20].leak());
            }
            value("")
        }
        // Takes a size in MiB of anonymous shared memory.
        "allocate-shared" => allocate_shared(args.parse(0)),
        // Takes a file and its size in MiB.
        "fill" => {
            let (mut file, block) = (std::fs::File::create(args.at(0))?, vec![1; 1 << 20]);
            (0..args.parse(1)).try_for_each(|_: u32| file.write_all(&block))?;
            value("")
        }
        // Takes a directory and a number of files.
        "empty-files" => {
            for number in 0..args.parse::<u32>(1) {
                std::fs::File::create(std::path::Path::new(args.at(0)).join(number.to_string()))?;
            }
            value("")
        }
        // Takes a size in MiB, which stays in a memfd that nothing maps.
        #[cfg(target_os = "linux")]
        "fill-memfd" => {
            let memfd = rustix::fs::memfd_create("probe", rustix::fs::MemfdFlags::CLOEXEC)?;
            let (file, block) = (Box::leak(Box::new(std::fs::File::from(memfd))), vec![1; 1 << 20]);
            (0..args.parse(0)).try_for_each(|_: u32| file.write_all(&block))?;
            value("")
        }
        // Takes a path, and seconds of wall time for which to keep setting its mode.
        "chmod-repeatedly" => {
            let end = Instant::now() + Duration::from_secs_f64(args.parse(1));
            while Instant::now() < end {
                rustix::fs::chmod(args.at(0), rustix::fs::Mode::RUSR)?;
            }
            value("")
        }
        // Takes a count and a number of seconds. The forked copies share this process's pages.
        "copies" => copies(args.parse(0), Duration::from_secs_f64(args.parse(1))),
        // Starts up to that many children at once, and returns how many started.
        "threads" => {
            let start = |_| std::thread::Builder::new().spawn(|| std::thread::sleep(Duration::MAX));
            value(
                (0..args.parse(0))
                    .map(|it: u32| start(it))
                    .map_while(Result::ok)
                    .count()
                    .to_string(),
            )
        }
        // Takes seconds of CPU time.
        "work" => {
            let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).ok();
            while used() < Some(Duration::from_secs_f64(args.parse(0))) {}
            value("")
        }
        // Takes seconds of wall time.
        "spin" => {
            let end = Instant::now() + Duration::from_secs_f64(args.parse(0));
            while Instant::now() < end {}
            value("")
        }
        "sleep" => {
            std::thread::sleep(Duration::from_secs_f64(args.parse(0)));
            value("")
        }
        "flood" => flood(io::stdout(), args.parse(0)),
        "flood-stderr" => flood(io::stderr(), args.parse(0)),
        "fork" => fork(args.parse(0)),
        _ => Ok(None),
    }
}

#[allow(unsafe_code)]
fn allocate_shared(mebibytes: usize) -> Attempt {
    let (length, access) = (mebibytes << 20, libc::PROT_READ | libc::PROT_WRITE);
    // SAFETY: the mapping is new, and is written only if it was made and only within its length.
    unsafe {
        let flags = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
        match libc::mmap(std::ptr::null_mut(), length, access, flags, -1, 0) {
            libc::MAP_FAILED => return Err(io::Error::last_os_error()),
            start => start.cast::<u8>().write_bytes(1, length),
        }
    }
    value("")
}

#[allow(unsafe_code)]
fn copies(count: usize, lifetime: Duration) -> Attempt {
    for _ in 0..count {
        // SAFETY: the child only sleeps and exits.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                std::thread::sleep(lifetime);
                // SAFETY: the call takes no pointer.
                unsafe { libc::_exit(0) }
            }
            _ => {}
        }
    }
    while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    value("")
}

/// Writes `bytes` bytes, of which the last ends the line.
fn flood(mut stream: impl Write, bytes: usize) -> Attempt {
    let block = [b'x'; 1 << 16];
    for start in (1..bytes).step_by(block.len()) {
        stream.write_all(&block[..block.len().min(bytes - start)])?;
    }
    stream.write_all(b"\n")?;
    value("")
}

/// Starts up to `wanted` children at once, and returns how many started.
fn fork(wanted: usize) -> Attempt {
    let mut child = Command::new(crate::processes::own_path());
    child.arg("pause").stdin(Stdio::piped()).stdout(Stdio::null());
    let mut children: Vec<_> = (0..wanted).map_while(|_| child.spawn().ok()).collect();
    for child in &mut children {
        child.wait()?;
    }
    value(children.len().to_string())
}
