//! The kernel's Landlock ABI version, which the `landlock` crate does not expose as a number.

/// The flag that makes `landlock_create_ruleset` return the ABI version.
pub(crate) const CREATE_RULESET_VERSION: u32 = 1;

/// Returns 0 if the kernel has no Landlock, or a seccomp filter refuses it.
pub(crate) fn kernel_abi() -> u32 {
    let flags = CREATE_RULESET_VERSION;
    // SAFETY: with this flag the call reads no memory.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, flags) };
    abi.try_into().unwrap_or(0)
}
