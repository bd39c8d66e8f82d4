//! An executable of under 512 bytes that receives a static program from a socket and runs it.
//!
//! `RLIMIT_FSIZE` also limits a memfd, so under a low `ulimit -f` the init cannot be executed as a
//! file. 512 bytes is the lowest limit above zero that a shell can set.

use std::arch::global_asm;
use std::os::fd::RawFd;

/// Where the loader is mapped, far from where linkers put a static program.
const LOADER_ADDRESS: u64 = 0x4000_0000;
const CODE_BYTES: usize = 160;
const ELF_HEADER_BYTES: u64 = 64;
const PROGRAM_HEADER_BYTES: u64 = 56;
/// The largest page size of any supported kernel.
const ALIGNMENT: u64 = 0x1_0000;
const PT_LOAD: u64 = 1;

// The code is only data in this process. Four words follow it in the loader: the program's address,
// its length, the socket, and its entry point. It maps that memory, receives the program, makes it
// executable, and jumps there with the stack as the kernel made it. On any failure it exits.
#[cfg(target_arch = "x86_64")]
global_asm!(
    ".pushsection .rodata.sandbox_loader, \"a\"",
    ".globl {code}", ".hidden {code}", "{code}:",
    "lea rbx, [rip + 3f]",
    "mov rdi, [rbx]", "mov rsi, [rbx + 8]", "mov edx, 3", "mov r10d, 0x32", "or r8, -1",
    "xor r9d, r9d", "mov eax, {mmap}", "syscall",
    "mov rdx, rsi", "mov rsi, rdi", "mov rdi, [rbx + 16]", "mov r10d, 0x100", "xor r8d, r8d",
    "mov eax, {recvfrom}", "syscall",
    "cmp rax, rdx", "jne 2f",
    "mov rdi, rsi", "mov rsi, rdx", "mov edx, 7", "mov eax, {mprotect}", "syscall",
    "test rax, rax", "jnz 2f",
    "jmp [rbx + 24]",
    "2:", "mov edi, 125", "mov eax, {exit}", "syscall",
    ".org {code} + {size}", "3:",
    ".popsection",
    code = sym CODE, size = const CODE_BYTES, mmap = const libc::SYS_mmap,
    recvfrom = const libc::SYS_recvfrom, mprotect = const libc::SYS_mprotect,
    exit = const libc::SYS_exit_group,
);
#[cfg(target_arch = "aarch64")]
global_asm!(
    ".pushsection .rodata.sandbox_loader, \"a\"", ".balign 8",
    ".globl {code}", ".hidden {code}", "{code}:",
    "adr x9, 3f", "ldp x19, x20, [x9]", "ldp x21, x22, [x9, 16]",
    "mov x0, x19", "mov x1, x20", "mov x2, 3", "mov x3, 0x32", "mov x4, -1", "mov x5, 0",
    "mov x8, {mmap}", "svc 0",
    "mov x0, x21", "mov x1, x19", "mov x2, x20", "mov x3, 0x100", "mov x4, 0",
    "mov x8, {recvfrom}", "svc 0",
    "cmp x0, x20", "b.ne 2f",
    "mov x0, x19", "mov x1, x20", "mov x2, 7", "mov x8, {mprotect}", "svc 0",
    "cbnz x0, 2f",
    "br x22",
    "2:", "mov x0, 125", "mov x8, {exit}", "svc 0",
    ".org {code} + {size}", "3:",
    ".popsection",
    code = sym CODE, size = const CODE_BYTES, mmap = const libc::SYS_mmap,
    recvfrom = const libc::SYS_recvfrom, mprotect = const libc::SYS_mprotect,
    exit = const libc::SYS_exit_group,
);

// SAFETY: the assembly above defines this symbol, as `CODE_BYTES` read-only bytes.
unsafe extern "C" {
    #[link_name = concat!("sandbox_backends_loader_", env!("CARGO_PKG_VERSION_MAJOR"), "_", env!("CARGO_PKG_VERSION_MINOR"))]
    safe static CODE: [u8; CODE_BYTES];
}

/// Splits a static ELF program into a loader, and the bytes to send to its `socket`. Returns `None`
/// if `program` is malformed.
pub(crate) fn split(program: &[u8], socket: RawFd) -> Option<(Vec<u8>, Vec<u8>)> {
    let (address, memory) = memory_image(program)?;
    let headers = ELF_HEADER_BYTES + PROGRAM_HEADER_BYTES;
    let size = headers + CODE_BYTES as u64 + 32;
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let (read_and_execute, one_program_header) = (5 << 32, 1);
    let loader = [
        // The identification, type, machine and version are the program's own.
        program.get(..24)?,
        &words(&[LOADER_ADDRESS + headers, ELF_HEADER_BYTES, 0]),
        &words(&[ELF_HEADER_BYTES << 32 | PROGRAM_HEADER_BYTES << 48, one_program_header]),
        &words(&[PT_LOAD | read_and_execute, 0, LOADER_ADDRESS, 0, size, size, ALIGNMENT]),
        &CODE,
        &words(&[address, memory.len() as u64, socket as u64, word(program, 24)?]),
    ];
    Some((loader.concat(), memory))
}

/// Lays the program's segments out as the kernel would. Returns their address, and their bytes.
fn memory_image(program: &[u8]) -> Option<(u64, Vec<u8>)> {
    let (table, count) = (word(program, 32)?, word(program, 56)? & 0xffff);
    let (mut start, mut memory) = (None, Vec::new());
    for header in (0..count).map(|index| table + index * PROGRAM_HEADER_BYTES) {
        let field = |index: u64| word(program, header + 8 * index);
        if field(0)? & 0xffff_ffff == PT_LOAD {
            let (offset, address, in_file, in_memory) =
                (field(1)?, field(2)?, field(4)?, field(5)?);
            let start = *start.get_or_insert(address / ALIGNMENT * ALIGNMENT);
            let at = address.checked_sub(start)?;
            memory.resize(at as usize, 0);
            memory.extend_from_slice(program.get(offset as usize..(offset + in_file) as usize)?);
            memory.resize((at + in_memory) as usize, 0);
        }
    }
    Some((start?, memory))
}

fn word(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}
