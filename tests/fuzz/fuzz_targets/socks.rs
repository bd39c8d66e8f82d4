#![no_main]

#[allow(dead_code, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/wire/mod.rs"]
mod wire;

use wire::ParseError;
use wire::socks::{self, Parsed};

/// The server relies on these: a message is short, and is incomplete until its last byte.
fn check<T>(parse: fn(&[u8]) -> Parsed<T>, bytes: &[u8]) {
    match parse(bytes) {
        Ok((_, length)) => {
            assert_eq!(parse(&bytes[..length - 1]).err(), Some(ParseError::Incomplete))
        }
        Err(error) => assert!(error == ParseError::Malformed || bytes.len() < 600),
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(socks::greeting, bytes);
    check(socks::login, bytes);
    check(socks::request, bytes);
    if let Ok((request, _)) = socks::request(bytes) {
        assert_eq!(socks::request(&request.to_bytes()).map(|(again, _)| again), Ok(request));
    }
});
