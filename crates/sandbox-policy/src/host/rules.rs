//! The reference answer to "may this host be reached?".

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use serde::Serialize;

use super::rule::WEB_PORTS;
use super::{AddressClass, Host, HostRule};

/// Everything that decides which hosts a command may reach. The default allows nothing.
///
/// A connection needs two checks: [`check`](Self::check) before any lookup, and then
/// [`check_resolved`](Self::check_resolved) for each address that it might connect to.
///
/// ```
/// use sandbox_policy::{HostRules, HostVerdict};
///
/// let rules = HostRules::default().allow(["*.example.com".parse()?]).deny(["ads.example.com".parse()?]);
/// assert!(rules.check(&"www.example.com".parse()?, 443).is_allowed());
/// assert!(matches!(rules.check(&"ads.example.com".parse()?, 443), HostVerdict::Denied(_)));
/// assert_eq!(rules.check(&"example.org".parse()?, 443), HostVerdict::NotNamed);
/// # Ok::<(), sandbox_policy::HostError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HostRules {
    open: bool,
    allow: Vec<HostRule>,
    deny: Vec<HostRule>,
    private: Vec<HostRule>,
    pins: BTreeMap<Host, IpAddr>,
    ceiling: Option<Box<HostRules>>,
}

/// The answer of [`HostRules`]. It displays as the reason that a report gives.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum HostVerdict {
    /// This allow rule names the host.
    Allowed(HostRule),
    /// The network is open, and no rule denies the host.
    Open,
    /// This deny rule names the host.
    Denied(HostRule),
    /// No rule names the host. It is the only refusal that a further allow rule would lift.
    NotNamed,
    /// The operator's own rules do not permit the host.
    AboveCeiling,
    /// The name resolved to this address, which is not public.
    NonPublic(IpAddr),
}

impl HostVerdict {
    /// Whether the connection may go ahead.
    pub fn is_allowed(&self) -> bool {
        matches!(self, Self::Allowed(_) | Self::Open)
    }
}

impl fmt::Display for HostVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allowed(rule) => write!(f, "network.allow has {rule}"),
            Self::Open => f.write_str("the network is open"),
            Self::Denied(rule) => write!(f, "network.deny has {rule}"),
            Self::NotNamed => f.write_str("not in network.allow"),
            Self::AboveCeiling => f.write_str("not in the operator's network.allow"),
            Self::NonPublic(address) => {
                write!(f, "resolves to {address}, which is not a public address")
            }
        }
    }
}

impl HostRules {
    /// Sets whether every host that no rule denies is allowed, whatever it resolves to.
    #[must_use]
    pub fn open(mut self, open: bool) -> Self {
        self.open = open;
        self
    }

    /// Adds allow rules.
    #[must_use]
    pub fn allow(mut self, rules: impl IntoIterator<Item = HostRule>) -> Self {
        self.allow.extend(rules);
        self
    }

    /// Adds deny rules, which beat everything else.
    #[must_use]
    pub fn deny(mut self, rules: impl IntoIterator<Item = HostRule>) -> Self {
        self.deny.extend(rules);
        self
    }

    /// Lets these names resolve to addresses that are not public, a cloud's metadata service
    /// excepted. It allows no name by itself.
    #[must_use]
    pub fn private(mut self, names: impl IntoIterator<Item = HostRule>) -> Self {
        self.private.extend(names.into_iter().map(HostRule::or_any_port));
        self
    }

    /// Gives each name a fixed address in place of a lookup. It allows no name by itself.
    #[must_use]
    pub fn pin(mut self, pins: impl IntoIterator<Item = (Host, IpAddr)>) -> Self {
        let names = pins.into_iter().filter(|(host, _)| host.name().is_some());
        self.pins.extend(names.map(|(name, address)| (name, address.to_canonical())));
        self
    }

    /// Adds the operator's own rules, which must permit each host and each address too.
    ///
    /// A pin that the operator's rules lack holds only if they allow the pinned address itself.
    /// Otherwise a pin could point any allowed name at any address.
    #[must_use]
    pub(crate) fn ceiling(mut self, ceiling: HostRules) -> Self {
        self.ceiling = Some(Box::new(match self.ceiling {
            Some(earlier) => earlier.ceiling(ceiling),
            None => ceiling,
        }));
        self
    }

    /// Whether nothing is refused and nothing is pinned, so that no proxy is needed.
    pub fn is_unrestricted(&self) -> bool {
        self.layers().all(|layer| layer.open && layer.deny.is_empty() && layer.pins.is_empty())
    }

    /// Whether hosts that no rule names are allowed, as far as the operator's rules permit.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The allow rules, without the operator's separate list, which [`check`](Self::check) also
    /// applies.
    pub fn allowed(&self) -> &[HostRule] {
        &self.allow
    }

    /// The deny rules.
    pub fn denied(&self) -> &[HostRule] {
        &self.deny
    }

    /// The address that `host` is pinned to. The operator's pin wins.
    pub fn pinned(&self, host: &Host) -> Option<IpAddr> {
        self.layers().filter_map(|layer| layer.pins.get(host)).last().copied()
    }

    /// Checks whether `host` may be reached on `port`.
    pub fn check(&self, host: &Host, port: u16) -> HostVerdict {
        if let Some(rule) = self.denying(host, port) {
            HostVerdict::Denied(rule.clone())
        } else if self.layers().skip(1).any(|ceiling| !ceiling.grants(host, port)) {
            HostVerdict::AboveCeiling
        } else if let Some(rule) = self.allow.iter().find(|rule| rule.allows(host, port)) {
            HostVerdict::Allowed(rule.clone())
        } else if self.open {
            HostVerdict::Open
        } else {
            HostVerdict::NotNamed
        }
    }

    /// Checks whether `host` may be reached on at least one port. Use it for a name lookup, which
    /// has no port.
    pub fn check_any_port(&self, host: &Host) -> HostVerdict {
        let rules = self.layers().flat_map(|layer| layer.allow.iter().chain(&layer.deny));
        let stated: BTreeSet<u16> = rules.filter_map(HostRule::port).chain(WEB_PORTS).collect();
        // All ports that no rule states get the same verdict, so checking one of them is enough.
        let other = (1..=u16::MAX).find(|port| !stated.contains(port));
        let ports = WEB_PORTS.into_iter().chain(stated).chain(other);
        let by_openness =
            |verdict: &HostVerdict| (!verdict.is_allowed(), *verdict != HostVerdict::NotNamed);
        ports
            .map(|port| self.check(host, port))
            .min_by_key(by_openness)
            .unwrap_or(HostVerdict::NotNamed)
    }

    /// Checks whether `address`, which `host` resolved or is pinned to, may be connected to on
    /// `port`.
    ///
    /// [`HostVerdict::NotNamed`] means that the address is acceptable, and only an allow rule is
    /// missing.
    pub fn check_resolved(&self, host: &Host, port: u16, address: IpAddr) -> HostVerdict {
        let verdict = self.check(host, port);
        if !verdict.is_allowed() && verdict != HostVerdict::NotNamed {
            return verdict;
        }
        let address = address.to_canonical();
        if let Some(rule) = self.denying(&address.into(), port) {
            return HostVerdict::Denied(rule.clone());
        }
        let pinned = self.pinned(host) == Some(address);
        if !pinned && !self.trusts_lookup(host, port, address) {
            return HostVerdict::NonPublic(address);
        }
        let accepts = |ceiling: &Self| match pinned {
            true => ceiling.pinned(host) == Some(address) || ceiling.grants(&address.into(), port),
            false => ceiling.trusts_lookup(host, port, address),
        };
        if self.layers().skip(1).all(accepts) { verdict } else { HostVerdict::AboveCeiling }
    }

    /// Iterates over these rules and then each of the operator's.
    fn layers(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |layer| layer.ceiling.as_deref())
    }

    fn denying(&self, host: &Host, port: u16) -> Option<&HostRule> {
        self.layers().flat_map(|layer| &layer.deny).find(|rule| rule.denies(host, port))
    }

    fn grants(&self, host: &Host, port: u16) -> bool {
        self.open || self.allow.iter().any(|rule| rule.allows(host, port))
    }

    fn trusts_lookup(&self, host: &Host, port: u16, address: IpAddr) -> bool {
        if host.address() == Some(address) || self.grants(&address.into(), port) {
            return true;
        }
        match AddressClass::of(address) {
            AddressClass::Public => true,
            AddressClass::Metadata => false,
            // A rule for 127.0.0.1 must not allow ::1 through the name `localhost`, nor the
            // reverse.
            AddressClass::Loopback if host.is_localhost() => !self.grants(host, port),
            _ => self.private.iter().any(|rule| rule.allows(host, port)),
        }
    }
}
