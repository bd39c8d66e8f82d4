#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/intercept/credentials.rs"]
mod credentials;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-egress/src/intercept/placeholder.rs"]
mod placeholder;

use credentials::Credential;

const VALUE: &[u8] = b"ghp_0123456789abcdefghij";

// The input is a header's value, in which `§` stands for the placeholder.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let own = placeholder::for_secret("TOKEN", text.as_bytes());
    assert!(own.len() >= text.len() && own.bytes().all(|it| it.is_ascii_graphic()));

    let placeholder = placeholder::for_secret("TOKEN", VALUE);
    let header = text.replace('§', &placeholder);
    let mut credential = Credential::parse(header.as_bytes());
    let is_only = credential.is_only(&placeholder);
    assert!(!(is_only && credential.is_blank()));
    let is_substituted = credential.substitute(&placeholder, VALUE);
    assert!(is_substituted || !is_only);
    let sent = credential.into_header_value();
    assert!(
        sent.iter()
            .all(|it| it.is_ascii_graphic() || *it == b' ' || header.as_bytes().contains(it))
    );
    // The host must read the header as it was judged.
    assert!(!is_only || Credential::parse(&sent).is_only(str::from_utf8(VALUE).unwrap()));
});
