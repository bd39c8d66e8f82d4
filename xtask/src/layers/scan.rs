//! Collects the paths, imports and definitions in one source file.
//!
//! This reads tokens rather than a syntax tree, so that it sees into macros and attributes, and
//! into code for every platform and feature. Comments and doc links hold no tokens that it counts.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The segments of a path. A module's path starts below the crate root.
pub type Segments = Vec<String>;

/// A path as it is written.
pub struct Mention {
    /// The module that it is written in.
    pub scope: Segments,
    pub path: Segments,
    pub line: usize,
    /// The name that it binds if it is in a `use`; `*` for a glob.
    pub binds: Option<String>,
    /// Whether it is in a `use` that has any form of `pub`.
    pub is_reexport: bool,
}

#[derive(Default)]
pub struct Scan {
    pub mentions: Vec<Mention>,
    /// Each `mod`, inline or not.
    pub modules: BTreeSet<Segments>,
    /// The module and name of every other item.
    pub items: BTreeSet<(Segments, String)>,
    pub unsafe_lines: Vec<usize>,
    pub doc_hidden_lines: Vec<usize>,
}

const ITEM_KEYWORDS: &[&str] =
    &["const", "enum", "fn", "static", "struct", "trait", "type", "union"];

impl Scan {
    pub fn new(text: &str, module: &[String]) -> Result<Self> {
        let stream: TokenStream = text.parse().map_err(|error| anyhow!("{error}"))?;
        let mut scan = Self::default();
        scan.walk(stream, module, true);
        Ok(scan)
    }

    /// `is_module_level` is false inside functions, `impl` blocks and other brackets.
    fn walk(&mut self, stream: TokenStream, scope: &[String], is_module_level: bool) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let (mut rest, mut is_public) = (&tokens[..], false);
        while let [first, after @ ..] = rest {
            let follows_pub = std::mem::take(&mut is_public);
            let line = first.span().start().line;
            let start = std::mem::replace(&mut rest, after);
            match (word(first).as_deref(), after) {
                (Some("pub"), _) => {
                    is_public = true;
                    // `pub(in crate::a)` does not use `a`. In a tuple struct a type may follow.
                    let is_scope = |it: &Vec<TokenTree>| {
                        it.len() == 1 || it.first().and_then(word).as_deref() == Some("in")
                    };
                    if group(after.first(), Delimiter::Parenthesis).filter(is_scope).is_some() {
                        rest = &after[1..];
                    }
                }
                (Some("use"), _) => {
                    let from = self.mentions.len();
                    rest = self.use_tree(after, Vec::new(), scope);
                    self.mentions[from..].iter_mut().for_each(|it| it.is_reexport = follows_pub);
                }
                (Some("mod"), [TokenTree::Ident(name), body, tail @ ..]) => {
                    let module = [scope, &[name.to_string()]].concat();
                    if let TokenTree::Group(body) = body {
                        self.walk(body.stream(), &module, true);
                    }
                    self.modules.insert(module);
                    rest = tail;
                }
                (Some("unsafe"), _) => self.unsafe_lines.push(line),
                (Some("doc"), [TokenTree::Group(words), ..]) => {
                    let is_hidden = words.stream().into_iter().any(|it| it.to_string() == "hidden");
                    self.doc_hidden_lines.extend(is_hidden.then_some(line));
                }
                (Some("macro_rules"), [_, TokenTree::Ident(name), ..]) => {
                    self.items.insert((scope.into(), name.to_string()));
                }
                (Some(keyword), [TokenTree::Ident(name), ..])
                    if is_module_level && ITEM_KEYWORDS.contains(&keyword) =>
                {
                    self.items.insert((scope.into(), name.to_string()));
                }
                (Some(_), _) => {
                    let (path, tail) = leading_path(start);
                    // A macro may be given a group of paths, as `use` is.
                    rest = match after_separator(tail).filter(|it| is_braces(it.first())) {
                        Some(_) => self.use_tree(start, Vec::new(), scope),
                        None => {
                            self.mention(scope, path, line, None);
                            tail
                        }
                    };
                }
                (None, _) => match (first, after) {
                    (TokenTree::Group(inner), _) => self.walk(inner.stream(), scope, false),
                    // Attributes such as serde's `with = "crate::a"` hold a path in a string.
                    (equals, [TokenTree::Literal(text), ..]) if is_punct(equals, '=') => {
                        let text = text.to_string();
                        let path: Segments =
                            text.trim_matches('"').split("::").map(String::from).collect();
                        if path.len() > 1 && ["crate", "super"].contains(&path[0].as_str()) {
                            self.mention(scope, path, line, None);
                        }
                    }
                    _ => {}
                },
            }
        }
    }

    /// Reads one tree of a `use`, and returns the tokens that follow it.
    fn use_tree<'a>(
        &mut self,
        tokens: &'a [TokenTree],
        mut path: Segments,
        scope: &[String],
    ) -> &'a [TokenTree] {
        // In a macro, `$crate` is two tokens.
        let tokens = &tokens[usize::from(tokens.first().is_some_and(|it| is_punct(it, '$')))..];
        let Some(line) = tokens.first().map(|it| it.span().start().line) else { return tokens };
        let (segments, tail) = leading_path(tokens);
        let tail = after_separator(tail).unwrap_or(tail);
        path.extend(segments);
        if let Some(inner) = group(tail.first(), Delimiter::Brace) {
            for tree in inner.split(|it| is_punct(it, ',')) {
                self.use_tree(tree, path.clone(), scope);
            }
            return &tail[1..];
        }
        if path.len() > 1 && path.last().is_some_and(|it| it == "self") {
            path.pop();
        }
        let (name, tail) = match tail {
            [star, tail @ ..] if is_punct(star, '*') => (Some("*".into()), tail),
            [keyword, alias, tail @ ..] if keyword.to_string() == "as" => (word(alias), tail),
            _ => (path.last().cloned(), tail),
        };
        self.mention(scope, path, line, name);
        tail
    }

    fn mention(&mut self, scope: &[String], path: Segments, line: usize, binds: Option<String>) {
        if !path.is_empty() {
            let scope = scope.into();
            self.mentions.push(Mention { scope, path, line, binds, is_reexport: false });
        }
    }
}

/// Splits `a::b::c` from the tokens that follow it.
fn leading_path(mut tokens: &[TokenTree]) -> (Segments, &[TokenTree]) {
    let mut path = Vec::new();
    let mut next = Some(tokens);
    while let Some([TokenTree::Ident(segment), tail @ ..]) = next {
        path.push(segment.to_string());
        (tokens, next) = (tail, after_separator(tail));
    }
    (path, tokens)
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(first), second, tail @ ..] if is_punct(second, ':') => {
            let is_joint = first.spacing() == proc_macro2::Spacing::Joint;
            (first.as_char() == ':' && is_joint).then_some(tail)
        }
        _ => None,
    }
}

fn word(token: &TokenTree) -> Option<String> {
    matches!(token, TokenTree::Ident(_)).then(|| token.to_string())
}

fn is_punct(token: &TokenTree, wanted: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == wanted)
}

fn is_braces(token: Option<&TokenTree>) -> bool {
    group(token, Delimiter::Brace).is_some()
}

fn group(token: Option<&TokenTree>, delimiter: Delimiter) -> Option<Vec<TokenTree>> {
    match token? {
        TokenTree::Group(it) if it.delimiter() == delimiter => Some(Vec::from_iter(it.stream())),
        _ => None,
    }
}
