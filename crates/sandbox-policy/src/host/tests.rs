use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{AddressClass, Host, HostRule, HostRules, HostVerdict};

fn host(text: &str) -> Host {
    text.parse().unwrap()
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn list(texts: &str) -> Vec<HostRule> {
    texts.split_whitespace().map(|text| text.parse().unwrap()).collect()
}

fn allowing(texts: &str) -> HostRules {
    HostRules::default().allow(list(texts))
}

#[test]
fn a_rule_allows_exactly_what_it_names() {
    for (rule, allowed, refused) in [
        (
            "Example.COM.",
            "example.com:80 EXAMPLE.com.:443",
            "example.com:22 a.example.com:80 example.com.evil.test:80",
        ),
        ("example.com:22", "example.com:22", "example.com:443"),
        ("example.com:*", "example.com:1 example.com:65535", "example.org:1"),
        (
            "*.example.com",
            "a.example.com:80 a.b.example.com:80",
            "example.com:80 badexample.com:80",
        ),
        ("**.example.com", "example.com:80 a.example.com:80", "badexample.com:80 com:80"),
        (
            "10.0.0.0/8:5432",
            "10.1.2.3:5432 [::ffff:10.1.2.3]:5432",
            "11.0.0.1:5432 10.1.2.3:80 [2002:a01:203::]:5432",
        ),
        ("::ffff:10.0.0.0/104", "10.1.2.3:80", "11.0.0.1:80"),
        ("[2001:db8::/32]:22", "[2001:db8::1]:22", "[2001:db9::1]:22"),
        ("2001:db8::1", "[2001:db8::1]:443", "[2001:db8::]:1"),
        (
            "localhost:5432",
            "localhost:5432 127.0.0.1:5432 [::1]:5432",
            "localhost:80 127.0.0.2:5432 a.localhost:5432",
        ),
    ] {
        for (targets, expected) in [(allowed, true), (refused, false)] {
            for (name, port) in targets.split(' ').filter_map(|target| target.rsplit_once(':')) {
                let verdict = allowing(rule).check(&host(name), port.parse().unwrap());
                assert_eq!(verdict.is_allowed(), expected, "{rule} for {name}:{port}");
            }
        }
    }
}

#[test]
fn a_bad_rule_comes_with_the_rule_that_was_meant() {
    for (text, meant) in [
        ("https://example.com/simple", Some("example.com")),
        ("http://me:pw@Example.com:8080/a?b", Some("example.com:8080")),
        ("ssh://git@example.com/a.git", Some("example.com:22")),
        ("example.com/path", Some("example.com")),
        (".example.com", Some("**.example.com")),
        (" example.com ", Some("example.com")),
        ("10.1.2.3/8", Some("10.0.0.0/8")),
        ("10.0.0.0/33", None),
        ("", None),
        ("*", None),
        ("a.*.com", None),
        ("*.10.0.0.1", None),
        ("example.com:0", None),
        ("example.com:65536", None),
        ("example.com:+80", None),
        ("bücher.example", None),
        ("a\u{1b}[2J.example", None),
        ("010.0.0.1", None),
        ("2130706433", None),
        ("[fe80::1%eth0]", None),
    ] {
        let error = text.parse::<HostRule>().unwrap_err();
        assert_eq!(error.suggestion(), meant, "{error}");
        assert!(!error.to_string().contains(char::is_control));
    }
}

#[test]
fn addresses_are_classified() {
    for (class, addresses) in [
        (
            AddressClass::Public,
            "1.1.1.1 100.63.255.255 100.128.0.0 172.15.0.1 172.32.0.1 2606:4700::1 64:ff9b::101:101",
        ),
        (AddressClass::Loopback, "127.0.0.1 127.255.0.1 0.0.0.0 ::1 ::"),
        (
            AddressClass::Private,
            "10.0.0.1 172.16.0.1 172.31.255.255 192.168.0.1 100.64.0.1 fc00::1 fec0::1",
        ),
        (AddressClass::LinkLocal, "169.254.0.1 fe80::1"),
        (AddressClass::Metadata, "169.254.169.254 168.63.129.16 100.100.100.200 fd00:ec2::254"),
        (
            AddressClass::Reserved,
            "0.1.2.3 224.0.0.1 255.255.255.255 198.18.0.1 ff02::1 2001::1 2001:db8::1 64:ff9b:1::1",
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(AddressClass::of(ip(address)), class, "{address}");
        }
    }
}

#[test]
fn a_deny_covers_every_port_and_every_spelling_of_an_address() {
    let rules =
        HostRules::default().open(true).deny(list("a.example b.example:22 10.0.0.0/8 localhost"));
    for denied in [
        "a.example",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "localhost",
        "0.0.0.0",
        "127.0.0.9",
        "::",
    ] {
        assert!(matches!(rules.check(&host(denied), 8080), HostVerdict::Denied(_)), "{denied}");
    }
    assert_eq!(rules.check(&host("b.example"), 8080), HostVerdict::Open);
    assert!(matches!(
        rules.check_resolved(&host("b.example"), 80, ip("10.0.0.1")),
        HostVerdict::Denied(_)
    ));
    assert_eq!(rules.check_resolved(&host("b.example"), 80, ip("192.168.0.1")), HostVerdict::Open);
}

#[test]
fn a_name_needs_leave_to_resolve_to_an_address_that_is_not_public() {
    let (name, private, metadata) = (host("a.example"), ip("10.0.0.1"), ip("169.254.169.254"));
    let plain = || allowing("a.example");
    assert!(plain().check_resolved(&name, 443, ip("1.1.1.1")).is_allowed());
    assert_eq!(
        plain().check_resolved(&name, 443, ip("::ffff:10.0.0.1")),
        HostVerdict::NonPublic(private)
    );
    assert!(!plain().allow(list("10.0.0.1:22")).check_resolved(&name, 443, private).is_allowed());
    for rules in [
        plain().allow(list("10.0.0.0/8")),
        plain().private(list("*.example")),
        plain().pin([(name.clone(), private)]),
    ] {
        assert!(rules.check_resolved(&name, 443, private).is_allowed());
        assert_eq!(rules.check_resolved(&name, 443, metadata), HostVerdict::NonPublic(metadata));
    }
    let unlisted = HostRules::default().private(list("a.example")).pin([(name.clone(), private)]);
    assert_eq!(unlisted.check_resolved(&name, 443, private), HostVerdict::NotNamed);
}

#[test]
fn nothing_lifts_the_ceiling() {
    let (name, private) = (host("a.example"), ip("10.0.0.1"));
    let capped = |rules: HostRules| rules.ceiling(allowing("a.example"));
    assert!(capped(allowing("*.example")).check_resolved(&name, 443, ip("1.1.1.1")).is_allowed());
    assert_eq!(
        capped(allowing("*.example")).check(&host("b.example"), 443),
        HostVerdict::AboveCeiling
    );
    assert_eq!(capped(HostRules::default()).check(&name, 443), HostVerdict::NotNamed);
    for (rules, address) in [
        (HostRules::default().open(true), private),
        (allowing("a.example").private(list("a.example")), private),
        (allowing("a.example").pin([(name.clone(), ip("1.1.1.1"))]), ip("1.1.1.1")),
    ] {
        assert_eq!(capped(rules).check_resolved(&name, 443, address), HostVerdict::AboveCeiling);
    }
    let pinned_by_operator =
        allowing("a.example").ceiling(allowing("a.example").pin([(name.clone(), private)]));
    assert!(pinned_by_operator.check_resolved(&name, 443, private).is_allowed());
}

/// These are built from few parts, so that rules often match hosts.
fn some_rules() -> impl Strategy<Value = Vec<HostRule>> {
    let rule =
        r"((\*\.|\*\*\.)?([ab]{1,2}\.)?[ab]|10\.0\.0\.[01]|10\.0\.0\.0/8|localhost)(:22|:80|:\*)?";
    prop::collection::vec(rule.prop_map(|text| text.parse().unwrap()), 0..4)
}

fn some_host() -> impl Strategy<Value = Host> {
    r"([ab]{1,2}\.){0,2}[ab]|10\.0\.0\.[01]|localhost|::1".prop_map(|text| host(&text))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_parses_prints_as_itself(text in r"[\[*.]{0,3}[a-cX0-9:.-]{0,9}[/\]]?[0-9:*]{0,3}|\PC{0,9}") {
        if let Ok(parsed) = text.parse::<Host>() {
            prop_assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
        match text.parse::<HostRule>() {
            Ok(rule) => prop_assert_eq!(rule.to_string().parse(), Ok(rule)),
            Err(error) => prop_assert!(error.suggestion().is_none_or(|meant| meant.parse::<HostRule>().is_ok())),
        }
    }

    #[test]
    fn case_and_a_trailing_dot_do_not_matter(name in r"([a-z0-9_][a-z0-9-]{0,5}\.){0,3}[a-z]{1,5}") {
        prop_assert_eq!(host(&format!("{}.", name.to_uppercase())), host(&name));
    }

    #[test]
    fn no_name_looks_like_an_address(text in r"((0x[0-9a-f]{0,3}|[0-9]{1,4})\.){0,3}(0[xX][0-9a-f]{0,8}|[0-9]{1,10})\.?") {
        prop_assert_eq!(text.parse::<Host>().ok(), text.parse::<IpAddr>().ok().map(Host::from));
    }

    #[test]
    fn wildcards_match_whole_labels(name in r"([ab]{1,2}\.){0,3}[ab]{1,2}", parent in r"([ab]{1,2}\.)?[ab]") {
        let labels = |name: &str| name.split('.').map(String::from).collect::<Vec<_>>();
        let is_within = labels(&name).ends_with(&labels(&parent));
        let allows = |stars: &str| allowing(&format!("{stars}.{parent}")).check(&host(&name), 443).is_allowed();
        prop_assert_eq!((allows("**"), allows("*")), (is_within, is_within && name != parent));
    }

    #[test]
    fn denies_and_ceilings_only_take_away(
        allow in some_rules(), other in some_rules(), open: bool, host in some_host(), port in prop::sample::select(&[22, 80, 9][..]),
    ) {
        let allows = |rules: HostRules| rules.check(&host, port).is_allowed();
        let (base, other_alone) = (HostRules::default().open(open).allow(allow), HostRules::default().allow(other.clone()));
        let (by_base, by_other) = (allows(base.clone()), allows(other_alone.clone()));
        prop_assert_eq!(allows(base.clone().ceiling(other_alone)), by_base && by_other);
        prop_assert!(!allows(base.deny(other)) || (by_base && !by_other));
    }

    #[test]
    fn a_name_exists_if_some_port_is_allowed(allow in some_rules(), deny in some_rules(), host in some_host()) {
        let rules = HostRules::default().allow(allow).deny(deny);
        let on_some_port = [22, 80, 443, 9].iter().any(|&port| rules.check(&host, port).is_allowed());
        prop_assert_eq!(rules.check_any_port(&host).is_allowed(), on_some_port);
    }

    #[test]
    fn an_ipv4_address_keeps_its_class_inside_ipv6(first in prop::sample::select(&[1_u8, 10, 127, 169, 172, 192, 224][..]), rest: [u8; 3]) {
        let v4 = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
        let bits = u128::from(v4.to_bits());
        for v6 in [bits, 0xffff << 32 | bits, 0x64_ff9b << 96 | bits, 0x2002 << 112 | bits << 80] {
            prop_assert_eq!(AddressClass::of(Ipv6Addr::from_bits(v6).into()), AddressClass::of(v4.into()));
        }
    }
}
