#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/wire/mod.rs"]
mod wire;

use std::net::Ipv4Addr;

use wire::dns::{Answer, Query};

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let Ok(query) = Query::parse(packet) else { return };
    let reply = query.reply(Answer::Address(Ipv4Addr::LOCALHOST));
    assert!(reply.len() <= 512 && reply[..2] == packet[..2]);
    assert!(Query::parse(&reply).is_err(), "a reply must never be answered in turn");
});
