//! Lists the init's descendants from `/proc`. The init is a subreaper, so orphans are included.

use crate::file::{File, number};
use crate::list::List;
use crate::sys;

/// The unit of CPU times in `/proc`, on every architecture that the init supports.
const TICK: u64 = 10_000;

#[derive(Clone, Copy, Default)]
pub struct Member {
    pub pid: u32,
    /// The state letter that `ps` shows.
    pub state: u8,
    pub threads: u64,
    /// The process's own CPU time plus that of the children that it has reaped.
    pub cpu_time: u64,
    address_space: u64,
    /// The id of the parent thread, and the size of the parent's address space.
    parent: (u32, u64),
}

impl Member {
    fn of(pid: u32) -> Option<Self> {
        let mut buffer = [0; 512];
        let read = sys::read(File::of_process(pid, b"stat\0")?.0, &mut buffer);
        // The process chooses its own name, which may contain parentheses, so split at the last
        // one.
        let rest = buffer.get(..read as usize)?.rsplit(|byte| *byte == b')').next()?;
        let mut member = Self { pid, state: *rest.get(1)?, ..Self::default() };
        for (index, field) in rest.split(|byte| *byte == b' ').enumerate().take(22) {
            let value = number(field).unwrap_or(0);
            match index {
                12..=15 => member.cpu_time += value * TICK,
                18 => member.threads = value,
                21 => member.address_space = value,
                _ => {}
            }
        }
        Some(member)
    }

    /// Between a `vfork` and its exec, a child shows its parent's memory as its own.
    pub fn shares_parent_memory(&self) -> bool {
        let (thread, address_space) = self.parent;
        address_space == self.address_space && Self::of(thread).is_some_and(|it| it.state == b'D')
    }

    /// Visits the id of each of its threads.
    pub fn for_each_thread(&self, visit: &mut dyn FnMut(u32)) {
        if self.threads <= 1 {
            return visit(self.pid);
        }
        if let Some(threads) = File::of_process(self.pid, b"task\0") {
            threads.for_each_entry(&mut |name| visit(number(name).unwrap_or(0) as u32));
        }
    }
}

pub struct Descendants {
    /// The processes that the last walk found, with parents before their children.
    pub members: List<Member>,
    /// One bit for each process id in `members`. A process that is reparented during a walk can be
    /// listed twice.
    listed: List<u64>,
}

impl Descendants {
    pub const fn new() -> Self {
        Self { members: List::new(), listed: List::new() }
    }

    pub fn contains(&self, pid: u32) -> bool {
        self.listed.get(pid as usize / 64).is_some_and(|bits| bits >> (pid % 64) & 1 != 0)
    }

    /// Visits each descendant, and lists a process's children only after visiting it. Returns
    /// `None` if the processes could not all be listed.
    pub fn walk(&mut self, visit: &mut dyn FnMut(&Member)) -> Option<()> {
        for member in &*self.members {
            *self.listed.get_mut(member.pid as usize / 64)? = 0;
        }
        self.members.clear();
        let own = File::open(sys::CWD, b"/proc/thread-self/children\0", 0).ok()?;
        let mut result = self.add_children(&own, (0, 0), visit);
        let mut next = 0;
        while let Some(parent) = self.members.get(next).copied() {
            parent.for_each_thread(&mut |thread| {
                if let Some(children) = File::of_thread(thread, b"children\0") {
                    let parent = (thread, parent.address_space);
                    result = self.add_children(&children, parent, visit).and(result);
                }
            });
            next += 1;
        }
        result
    }

    fn add_children(
        &mut self,
        children: &File,
        parent: (u32, u64),
        visit: &mut dyn FnMut(&Member),
    ) -> Option<()> {
        let mut result = Some(());
        children.split(b' ', &mut |pid| {
            let pid = number(pid).map(|pid| pid as u32).filter(|pid| !self.contains(*pid));
            if let Some(member) = pid.and_then(Member::of) {
                visit(&member);
                result = self.add(Member { parent, ..member }).and(result);
            }
        });
        result
    }

    fn add(&mut self, member: Member) -> Option<()> {
        let word = member.pid as usize / 64;
        while self.listed.len() <= word {
            self.listed.push(0)?;
        }
        self.members.push(member)?;
        *self.listed.get_mut(word)? |= 1 << (member.pid % 64);
        Some(())
    }
}
