//! Configures the resolvers inside the sandbox to query only the sandbox's DNS server.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use rustix::net::{AddressFamily, SocketType};

use crate::linux::init::Script;

/// The address of the machine's hostname, as on Debian.
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 1, 1);

/// Returns the host files to replace, each with the contents that the command sees. A file that
/// does not exist is left out, since resolvers then behave the same by default.
pub(super) fn files() -> Vec<(PathBuf, String)> {
    // An entry from the host's `/etc/hosts` would resolve an allowed name to its real address,
    // which no rule allows. Programs look up the hostname routinely, and that should not count as a
    // denial.
    let system = rustix::system::uname();
    let own_name = system.nodename().to_string_lossy();
    let hosts = format!("127.0.0.1 localhost\n::1 localhost\n{OWN_ADDRESS} {own_name}\n");
    // Without a search list, resolvers use the domain of the hostname as one.
    let search = if own_name.contains('.') { "search .\n" } else { "" };
    let nsswitch = fs::read_to_string("/etc/nsswitch.conf").ok();
    let files = [
        ("/etc/resolv.conf", Some(format!("nameserver 127.0.0.1\n{search}"))),
        ("/etc/hosts", Some(hosts)),
        ("/etc/nsswitch.conf", nsswitch.as_deref().and_then(with_plain_host_sources)),
    ];
    let existing = |(path, text): (&str, Option<String>)| {
        text.and_then(|text| Some((fs::canonicalize(path).ok().filter(|it| it.is_file())?, text)))
    };
    files.into_iter().filter_map(existing).collect()
}

/// Returns `nsswitch.conf` with `hosts: files dns`, or `None` if it needs no change. Sources such
/// as `resolve` and `mdns` would query daemons on the host.
fn with_plain_host_sources(nsswitch: &str) -> Option<String> {
    let sources = |line: &str| line.trim_start().strip_prefix("hosts:").map(str::to_owned);
    let is_plain = |sources: String| sources.split_whitespace().eq(["files", "dns"]);
    if nsswitch.lines().filter_map(sources).all(is_plain) {
        return None;
    }
    let others = nsswitch.lines().filter(|line| sources(line).is_none());
    Some(others.chain(["hosts: files dns", ""]).collect::<Vec<_>>().join("\n"))
}

/// Adds a second loopback address. If 127.0.0.1 is the only one, glibc concludes that IPv4 is not
/// configured, and fails an IPv4 lookup with `AI_ADDRCONFIG`.
pub(super) fn add_own_address(script: &mut Script) {
    script.step(format!("add the address {OWN_ADDRESS} to the loopback interface"));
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
        let nsswitch = "hosts: files resolve [!UNAVAIL=return] dns\npasswd: sss";
        assert_eq!(with_plain_host_sources(nsswitch).unwrap(), "passwd: sss\nhosts: files dns\n");
    }
}
