//! `cargo xtask link-order`: checks the patterns of `rare.ld`, since the linker ignores one that
//! matches nothing.
//!
//! Each function is in a section named `.text.SYMBOL`. Symbols have the same module paths in every
//! profile, so those of the dev build are enough.

use anyhow::{Result, ensure};

use crate::shell::{self, command};
use crate::{dev_build, files};

const SCRIPT: &str = "crates/sandbox-runner/rare.ld";

/// Code that every run reaches, and whose name is close to that of code that is rarely run. A
/// module's path is spelled in one way in its functions, and in another in its trait methods.
const HOT: &[&str] = &[
    "_ZN8landlock7ruleset",
    "_ZN70_$LT$landlock..ruleset..",
    "_ZN16sandbox_backends5linux8landlock",
    "_ZN70_$LT$sandbox_backends..linux..landlock..",
    "_ZN16sandbox_backends8backends10namespaces",
    "_ZN16sandbox_backends8backends8registry",
];

pub fn run(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "`link-order` takes no arguments");
    let runner = dev_build::directory()?.join("sandbox-runner");
    let listing = shell::output(command("nm --defined-only --portability").arg(runner))?;
    let functions = listing.lines().filter_map(|line| {
        let (symbol, rest) = line.split_once(' ')?;
        rest.starts_with(['t', 'T']).then_some(symbol)
    });
    let found = problems(&files::read(SCRIPT)?, &functions.collect::<Vec<_>>());
    ensure!(found.is_empty(), "{SCRIPT} is out of date:\n  {}", found.join("\n  "));
    Ok(())
}

fn problems(script: &str, symbols: &[&str]) -> Vec<String> {
    let (common, rare) = script.split_once(".text.rare").unwrap_or(("", script));
    let modules: Vec<_> = symbols.iter().map(|symbol| without_function_name(symbol)).collect();
    let mut found = Vec::new();
    // These make exceptions, so they may name a function. `.text.common` is the output section.
    for pattern in patterns(common).filter(|it| *it != "common") {
        if !symbols.iter().any(|symbol| matches(pattern, symbol)) {
            found.push(format!("`{pattern}` matches no function in the binary"));
        }
    }
    for pattern in patterns(rare) {
        if !modules.iter().any(|module| matches(pattern, module)) {
            found.push(format!("`{pattern}` matches no crate or module in the binary"));
        }
        if let Some(hot) = HOT.iter().find(|hot| matches(pattern, hot)) {
            found.push(format!("`{pattern}` matches `{hot}`, which every run uses"));
        }
    }
    found
}

fn patterns(script: &str) -> impl Iterator<Item = &str> {
    let words = script.split(|it: char| it.is_whitespace() || "()".contains(it));
    words.filter_map(|word| word.strip_prefix(".text."))
}

/// Cuts the function's name and hash from a `_ZN` symbol, whose segments each start with their
/// length. A function that happens to bear an old module's name must not keep its pattern alive.
fn without_function_name(symbol: &str) -> &str {
    let Some(mut rest) = symbol.strip_prefix("_ZN") else { return symbol };
    let mut starts = Vec::new();
    loop {
        let name = rest.trim_start_matches(|it: char| it.is_ascii_digit());
        let length = rest[..rest.len() - name.len()].parse().ok();
        let Some((segment, tail)) = length.and_then(|it| name.split_at_checked(it)) else { break };
        if !segment.contains("$u7b$closure$u7d$") {
            starts.push(symbol.len() - rest.len());
        }
        rest = tail;
    }
    starts.iter().rev().nth(1).map_or(symbol, |end| &symbol[..*end])
}

/// Matches a pattern whose only wildcard is `*`.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let text = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    let find =
        |text| middle.split('*').try_fold(text, |it: &str, part| Some(it.split_once(part)?.1));
    text.and_then(find).is_some()
}

#[test]
fn stale_and_overbroad_patterns_are_found() {
    let symbols = [
        "_ZN16sandbox_backends8backends8landlock6launch17h0123456789abcdefE",
        "_ZN16sandbox_backends3run13is_supervised17h0123456789abcdefE",
        "_ZN16sandbox_backends3run10supervised28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
    ];
    let check = |it| problems(&format!(".text.rare : {{ *(.text.{it}) }}"), &symbols).concat();
    assert_eq!(check("*8backends8landlock*"), "");
    assert_eq!(check("*sandbox*8backends*lock*"), "");
    assert!(check("*supervised*").contains("matches no crate or module"));
    assert!(check("*landlock*").contains("which every run uses"));
    assert!(check("*backends*landlock*").contains("which every run uses"));
    let common = |it| problems(&format!(".text.common : {{ *(.text.{it}) }} .text.rare"), &symbols);
    assert_eq!(common("*13is_supervised*"), [""; 0]);
    assert!(common("*7gone*").concat().contains("matches no function"));
}
