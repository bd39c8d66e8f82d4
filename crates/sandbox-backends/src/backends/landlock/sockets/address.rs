//! Copies socket addresses from and to the memory of a thread that is blocked in a system call.

use rustix::io::Errno;

use crate::linux::seccomp::Call;
use crate::sys::errno;
use crate::sys::sockaddr::Address;

impl Call {
    pub(super) fn read_address(&self, address: u64, length: u64) -> Result<Address, Errno> {
        let length = length as u32 as usize;
        if length > size_of::<libc::sockaddr_storage>() {
            return Err(Errno::INVAL);
        }
        Address::parse(&self.read_exactly(address, length).map_err(errno)?).ok_or(Errno::INVAL)
    }

    /// Writes `name` as `getsockname` does: truncated to the buffer, with its full length.
    pub(super) fn write_address(
        &self,
        name: &Address,
        address: u64,
        length_at: u64,
    ) -> Result<(), Errno> {
        let mut capacity = [0; 4];
        self.read(length_at, &mut capacity).map_err(errno)?;
        let bytes = name.to_bytes();
        let fits = bytes.len().min(u32::from_ne_bytes(capacity) as usize);
        self.write(address, &bytes[..fits]).map_err(errno)?;
        self.write(length_at, &(bytes.len() as u32).to_ne_bytes()).map_err(errno)
    }
}
