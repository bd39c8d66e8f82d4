//! The machines that the lab emulates: their kernels, their QEMU and the programs in them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::debian::{Debian, use_libraries};
use super::image::{self, Files};
use crate::shell::{self, command};

pub struct Machine {
    pub name: &'static str,
    /// Debian's metapackage.
    pub kernel: &'static str,
    pub console: &'static str,
    /// The passes that run if none is named.
    pub passes: &'static str,
    pub qemu: fn(&Debian) -> Result<Command>,
    pub programs: fn(&Debian) -> Result<Files>,
}

const X86_PASSES: &str = "root delegated leaf container bubblewrap no_namespaces systemd";

/// The first is the default.
pub const MACHINES: [Machine; 3] = [
    Machine {
        name: "6.1",
        kernel: "linux-image-cloud-amd64",
        console: "ttyS0",
        passes: X86_PASSES,
        qemu: |_| Ok(command("qemu-system-x86_64 -cpu qemu64")),
        programs: |_| native_programs(),
    },
    Machine {
        name: "6.12",
        kernel: "linux-image-6.12-cloud-amd64",
        console: "ttyS0",
        passes: X86_PASSES,
        // This kernel needs QEMU 10.
        qemu: |debian| unpacked_qemu(debian, "x86_64", "x86/bookworm-backports", "-cpu qemu64"),
        programs: |_| native_programs(),
    },
    Machine {
        name: "aarch64",
        kernel: "linux-image-cloud-arm64:arm64",
        console: "ttyAMA0",
        passes: "whole_namespaces whole_landlock",
        qemu: |debian| unpacked_qemu(debian, "aarch64", "arm", "-machine virt -cpu cortex-a57"),
        programs: aarch64_programs,
    },
];

fn unpacked_qemu(debian: &Debian, system: &str, package: &str, flags: &str) -> Result<Command> {
    let tools = debian.tools(&format!("qemu-{system}"), &format!("qemu-system-{package}"))?;
    let mut qemu = Command::new(tools.join(format!("usr/bin/qemu-system-{system}")));
    for firmware in ["usr/share/qemu", "usr/share/seabios"] {
        qemu.arg("-L").arg(tools.join(firmware));
    }
    use_libraries(&mut qemu, &tools).args(flags.split(' '));
    Ok(qemu)
}

/// The suites have the features that `cargo test --workspace` uses, so nothing is compiled again.
fn native_programs() -> Result<Files> {
    let host = [
        "/bin/busybox",
        "/usr/bin/bwrap",
        "/usr/bin/flock",
        "/usr/bin/busctl",
        "/usr/bin/dbus-daemon",
        "/bin/systemctl",
        "/usr/bin/systemd-run",
        "/lib/systemd/systemd",
    ];
    let mut files = image::built(command("cargo build --workspace --test=limits"))?;
    files.extend(host.map(|path| (path.into(), path.into())));
    for (program, _) in files.clone() {
        // `ldd` fails for a static program, which needs no libraries.
        let libraries = String::from_utf8(command("ldd").arg(program).output()?.stdout)?;
        let libraries = libraries.split_whitespace().filter(|word| word.starts_with('/'));
        files.extend(libraries.map(|path| (path.into(), path.into())));
    }
    Ok(files)
}

/// Returns the cross compiler, which only links, and BusyBox.
pub fn aarch64_packages(debian: &Debian) -> Result<(PathBuf, PathBuf)> {
    let gcc = debian.tools("gcc-aarch64", "gcc-aarch64-linux-gnu libc6-dev-arm64-cross")?;
    Ok((gcc, debian.package("busybox-static:arm64")?.join("bin/busybox")))
}

/// The programs are static, and have only the features and the dependencies that the conformance
/// suite needs.
fn aarch64_programs(debian: &Debian) -> Result<Files> {
    let (gcc, busybox) = aarch64_packages(debian)?;
    let linker = Some(gcc.join("usr/bin/aarch64-linux-gnu-gcc")).filter(|it| it.exists());
    let mut cargo = command(
        "cargo build --target aarch64-unknown-linux-gnu -p sandbox-runner -p sandbox-tests \
         --no-default-features --features sandbox-runner/namespaces,sandbox-runner/landlock,\
         sandbox-runner/egress --target-dir",
    );
    use_libraries(&mut cargo, &gcc).arg(shell::target_dir().join("aarch64"));
    shell::use_toolchain(&mut cargo, "aarch64")?;
    let target = "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU";
    cargo.env(format!("{target}_LINKER"), linker.unwrap_or("aarch64-linux-gnu-gcc".into()));
    cargo.env(
        format!("{target}_RUSTFLAGS"),
        "-Ctarget-feature=+crt-static -Cstrip=symbols --cfg=lab",
    );
    let mut files = image::built(cargo)?;
    files.push((busybox, PathBuf::from("/bin/busybox")));
    Ok(files)
}
