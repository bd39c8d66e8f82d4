//! What makes the resolvers inside ask the name service, and nothing else.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use rustix::net::{AddressFamily, SocketType};

use crate::linux::init::Script;

/// The address of the machine's own name, as on Debian.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// The host's files, each with the text that the command sees in its place. One that does not exist
/// is left out: resolvers then do the same by default.
pub(super) fn files() -> Vec<(PathBuf, String)> {
    // An entry of the host's would give an allowed name its real address, which no rule names.
    // Programs look up the machine's own name unasked, and that should not count as a denial.
    let system = rustix::system::uname();
    let own_name = system.nodename().to_string_lossy();
    let hosts = format!("127.0.0.1 localhost\n::1 localhost\n{OWN_ADDRESS} {own_name}\n");
    // Without a search list, resolvers take the domain of the machine's own name for one.
    let search = if own_name.contains('.') { "search .\n" } else { "" };
    let switch = fs::read_to_string("/etc/nsswitch.conf").ok();
    let files = [
        ("/etc/resolv.conf", Some(format!("nameserver 127.0.0.1\n{search}"))),
        ("/etc/hosts", Some(hosts)),
        ("/etc/nsswitch.conf", switch.as_deref().and_then(with_plain_host_sources)),
    ];
    let existing = |(path, text): (&str, Option<String>)| {
        text.and_then(|text| Some((fs::canonicalize(path).ok().filter(|it| it.is_file())?, text)))
    };
    files.into_iter().filter_map(existing).collect()
}

/// Sources such as `resolve` and `mdns` ask daemons of the host. `None` if there are none to remove.
fn with_plain_host_sources(switch: &str) -> Option<String> {
    let sources = |line: &str| line.trim_start().strip_prefix("hosts:").map(str::to_owned);
    let is_plain = |sources: String| sources.split_whitespace().eq(["files", "dns"]);
    if switch.lines().filter_map(sources).all(is_plain) {
        return None;
    }
    let others = switch.lines().filter(|line| sources(line).is_none());
    Some(others.chain(["hosts: files dns", ""]).collect::<Vec<_>>().join("\n"))
}

/// Where 127.0.0.1 is the only address, glibc concludes that IPv4 is not configured, and fails a
/// lookup with `AI_ADDRCONFIG` that asks for IPv4.
pub(super) fn add_own_address(script: &mut Script) {
    script.step(format!("give the loopback the address {OWN_ADDRESS} too"));
    let socket = script.socket(AddressFamily::INET, SocketType::DGRAM);
    // A container's init lacks the capability for this.
    script.set_interface_address(socket, "lo:1", OWN_ADDRESS).tolerate(&[libc::EPERM]);
    script.close(socket);
}

#[cfg(test)]
mod tests {
    use super::with_plain_host_sources;

    #[test]
    fn only_the_sources_of_hosts_change() {
        assert_eq!(with_plain_host_sources("passwd: sss\nhosts:\tfiles  dns\n"), None);
        let switch = "hosts: files resolve [!UNAVAIL=return] dns\npasswd: sss";
        assert_eq!(with_plain_host_sources(switch).unwrap(), "passwd: sss\nhosts: files dns\n");
    }
}
