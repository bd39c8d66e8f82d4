//! Windows job objects. A job holds a process and all its descendants, which are killed when its
//! handle is closed.
//!
//! This file has been compiled and linted, and never run.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::{HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0, WAIT_TIMEOUT};
use windows_sys::Win32::System::Diagnostics::ToolHelp::{
    CreateToolhelp32Snapshot, TH32CS_SNAPTHREAD, THREADENTRY32, Thread32First, Thread32Next,
};
use windows_sys::Win32::System::JobObjects as jobs;
use windows_sys::Win32::System::Threading::{
    INFINITE, OpenThread, ResumeThread, THREAD_SUSPEND_RESUME, WaitForSingleObject,
};

/// The exit code of a killed process, chosen to match what a Unix shell would show.
const KILLED: u32 = 137;

type Limits = jobs::JOBOBJECT_EXTENDED_LIMIT_INFORMATION;
type Accounts = jobs::JOBOBJECT_BASIC_ACCOUNTING_INFORMATION;

fn checked(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
/// `handle` must be the result of a call that has just opened it, and have no other owner.
unsafe fn owned(handle: HANDLE) -> io::Result<OwnedHandle> {
    checked((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: the handle is valid, and the caller guarantees that nothing else owns it.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// Resumes a suspended process. The standard library does not expose a child's thread, so this
/// finds it in a snapshot.
pub(crate) fn resume(process: u32) -> io::Result<()> {
    let mut entry =
        THREADENTRY32 { dwSize: size_of::<THREADENTRY32>() as u32, ..Default::default() };
    // SAFETY: each handle is new and outlives its use, and `entry` states its own size.
    unsafe {
        let snapshot = owned(CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0))?;
        checked(Thread32First(snapshot.as_raw_handle(), &mut entry))?;
        while entry.th32OwnerProcessID != process {
            checked(Thread32Next(snapshot.as_raw_handle(), &mut entry))?;
        }
        let thread = owned(OpenThread(THREAD_SUSPEND_RESUME, 0, entry.th32ThreadID))?;
        checked((ResumeThread(thread.as_raw_handle()) != u32::MAX).into())
    }
}

/// Waits for a process to exit, and returns whether it did within `timeout`.
pub(crate) fn wait(process: &OwnedHandle, timeout: Option<Duration>) -> io::Result<bool> {
    let millis = |time: Duration| time.as_micros().div_ceil(1000).min((INFINITE - 1).into());
    let timeout = timeout.map_or(INFINITE, |time| millis(time) as u32);
    // SAFETY: the handle is open.
    match unsafe { WaitForSingleObject(process.as_raw_handle(), timeout) } {
        WAIT_OBJECT_0 => Ok(true),
        WAIT_TIMEOUT => Ok(false),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) struct JobObject(OwnedHandle);

impl JobObject {
    pub fn new(memory: Option<u64>, cpus: Option<f64>, pids: Option<u32>) -> io::Result<Self> {
        // SAFETY: both arguments may be null, and the handle is new.
        let job = Self(unsafe { owned(jobs::CreateJobObjectW(null(), null())) }?);
        let mut limits = Limits::default();
        let basic = &mut limits.BasicLimitInformation;
        basic.LimitFlags = jobs::JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        if let Some(pids) = pids {
            basic.LimitFlags |= jobs::JOB_OBJECT_LIMIT_ACTIVE_PROCESS;
            basic.ActiveProcessLimit = pids;
        }
        if let Some(bytes) = memory {
            basic.LimitFlags |= jobs::JOB_OBJECT_LIMIT_JOB_MEMORY;
            limits.JobMemoryLimit = bytes.try_into().unwrap_or(usize::MAX);
        }
        job.set(jobs::JobObjectExtendedLimitInformation, &limits)?;
        if let Some(cpus) = cpus {
            // The rate is in hundredths of a percent of the whole machine.
            let share = cpus / std::thread::available_parallelism()?.get() as f64;
            let mut rate = jobs::JOBOBJECT_CPU_RATE_CONTROL_INFORMATION {
                ControlFlags: jobs::JOB_OBJECT_CPU_RATE_CONTROL_ENABLE
                    | jobs::JOB_OBJECT_CPU_RATE_CONTROL_HARD_CAP,
                ..Default::default()
            };
            rate.Anonymous.CpuRate = ((share * 10_000.0) as u32).clamp(1, 10_000);
            job.set(jobs::JobObjectCpuRateControlInformation, &rate)?;
        }
        Ok(job)
    }

    fn set<T>(&self, class: jobs::JOBOBJECTINFOCLASS, value: &T) -> io::Result<()> {
        let (job, size) = (self.0.as_raw_handle(), size_of::<T>() as u32);
        let value = std::ptr::from_ref(value).cast();
        // SAFETY: `value` comes from a reference to a `T`, so it is readable for `size` bytes.
        checked(unsafe { jobs::SetInformationJobObject(job, class, value, size) })
    }

    /// `T` must be the structure of integers that belongs to `class`.
    fn get<T: Default>(&self, class: jobs::JOBOBJECTINFOCLASS) -> io::Result<T> {
        let (job, size, mut value) = (self.0.as_raw_handle(), size_of::<T>() as u32, T::default());
        let into = (&raw mut value).cast();
        // SAFETY: `value` is writable for `size` bytes, and every caller passes a `T` for which any
        // bit pattern is valid.
        checked(unsafe { jobs::QueryInformationJobObject(job, class, into, size, null_mut()) })?;
        Ok(value)
    }

    pub fn add(&self, process: &OwnedHandle) -> io::Result<()> {
        let (job, process) = (self.0.as_raw_handle(), process.as_raw_handle());
        // SAFETY: both handles are open.
        checked(unsafe { jobs::AssignProcessToJobObject(job, process) })
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { jobs::TerminateJobObject(self.0.as_raw_handle(), KILLED) };
    }

    pub fn peak_memory(&self) -> io::Result<u64> {
        let limits: Limits = self.get(jobs::JobObjectExtendedLimitInformation)?;
        Ok(limits.PeakJobMemoryUsed as u64)
    }

    /// Kills every process that is left, and returns the job's CPU time once they are gone.
    pub fn drain(&self) -> io::Result<Duration> {
        loop {
            let accounts: Accounts = self.get(jobs::JobObjectBasicAccountingInformation)?;
            if accounts.ActiveProcesses == 0 {
                let ticks = (accounts.TotalUserTime + accounts.TotalKernelTime).unsigned_abs();
                return Ok(Duration::from_micros(ticks / 10));
            }
            self.kill();
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
