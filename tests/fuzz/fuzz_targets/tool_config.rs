#![no_main]

#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/user_config/credentials.rs"]
mod credentials;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/user_config/filter.rs"]
mod filter;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/user_config/formats/mod.rs"]
mod formats;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/user_config/installations.rs"]
mod installations;
#[path = "support/resolve/mod.rs"]
mod resolve;
#[allow(unused, reason = "private to its crate, so it is compiled here once more")]
#[path = "../../../crates/sandbox-backends/src/resolve/user_config/tools.rs"]
mod tools;

use std::collections::BTreeMap;
use std::path::Path;

use filter::{Context, Filter, Findings};
use tools::{Format, TOOLS, Tool};

const MARK: &str = "Zq7Zq7Zq7";

/// Each tool with the credentials that it would use wherever they stand in its file.
const CREDENTIALS: &[(&str, &str)] = &[
    ("git", "[http]\nextraHeader = X-Key: MARK\n[url \"https://me:MARK@a.test/\"]\ninsteadOf = a"),
    ("pip", "[global]\nindex-url = https://me:MARK@a.test/simple\nproxy = me:MARK@a.test:8080"),
    ("uv", "[[index]]\nurl = \"https://me:MARK@a.test/simple\""),
    ("npm", "//a.test/:_authToken=MARK\nregistry=https://me:MARK@a.test/"),
    ("cargo", "[registries.own]\ntoken = \"MARK\""),
    ("go", "GOPROXY=https://me:MARK@a.test,direct"),
    ("maven", "<servers><server><id>a</id><password>MARK</password></server></servers>"),
    ("conda", "channels:\n  - https://a.test/t/MARK/main\nanaconda_token: MARK"),
];

fn filtered(tool: &Tool, text: &[u8], is_open: bool) -> Result<(Vec<u8>, Findings), String> {
    let variables = &BTreeMap::from([("PASSED".into(), "value".into())]);
    let context = Context {
        home: Some(Path::new("/home/me")),
        has_private_home: is_open,
        reaches_proxies: is_open,
        variables,
        callers_variables: variables,
    };
    let path = Path::new("/home/me/.config/file");
    let mut filter = Filter::new(tool, context, Some((path, path)));
    let _ = filter.hides_in_comment(&String::from_utf8_lossy(text));
    Ok((formats::rewrite(tool.format, text, &mut filter)?, filter.findings))
}

// The first byte chooses the tool and the context. A credential takes the place of the first `§`.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, bytes)) = bytes.split_first() else { return };
    let (name, credential) = CREDENTIALS[usize::from(*choice) % CREDENTIALS.len()];
    let (tool, is_open) = (TOOLS.iter().find(|it| it.name == name).unwrap(), choice & 8 != 0);
    if let Ok((text, _)) = filtered(tool, bytes, is_open) {
        let again = filtered(tool, &text, is_open).map(drop);
        assert_eq!(again, Ok(()), "the copy must parse too: {}", text.escape_ascii());
    }

    let text = str::from_utf8(bytes).ok().filter(|it| !it.contains("Zq"));
    let Some((head, tail)) = text.and_then(|it| it.split_once('§')) else { return };
    let text = format!("{head}\n\n{}\n{tail}", credential.replace("MARK", MARK));
    if is_quoted(tool.format, &text, head.len() + 2) {
        return;
    }
    match filtered(tool, text.as_bytes(), is_open) {
        Ok((copy, Findings { is_changed, secrets, removed, .. })) => {
            let shown = format!("{} {secrets:?} {removed:?}", copy.escape_ascii());
            assert!(is_changed && !shown.contains(MARK), "{shown}");
        }
        Err(why) => assert!(!why.contains(MARK)),
    }
});

/// Returns whether the credential at `offset` may be no setting, but a part of some other text.
fn is_quoted(format: Format, text: &str, offset: usize) -> bool {
    match format {
        Format::Toml => text[..offset].parse::<toml::Table>().is_err(),
        Format::Xml => !roxmltree::Document::parse(text).is_ok_and(|document| {
            document.root_element().children().any(|it| it.range().start == offset)
        }),
        _ => false,
    }
}
