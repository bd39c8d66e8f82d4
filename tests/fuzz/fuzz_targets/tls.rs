#![no_main]

#[allow(dead_code, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/wire/mod.rs"]
mod wire;

use wire::ParseError;
use wire::tls::server_name;

libfuzzer_sys::fuzz_target!(|opening: &[u8]| {
    // Where the network happens to cut the stream must not change the verdict.
    let whole = server_name(opening);
    for cut in [1, 2, 5, opening.len() / 2, opening.len().saturating_sub(1)] {
        let early = server_name(&opening[..cut.min(opening.len())]);
        assert!(early == whole || early == Err(ParseError::Incomplete));
    }
});
