//! The layers of `sandbox-backends`, which docs/architecture.md describes.

use std::collections::BTreeSet;

use super::source_tree::{File, SourceTree};

/// A top-level module may use those on earlier lines, and no other on its own line.
const LAYERS: &[&[&str]] = &[
    &["sys"],
    &["model"],
    &["resolve"],
    &["workspace"],
    &["contract"],
    &["linux"],
    &["backends"],
    &["run"],
    &["explain", "doctor", "learn"],
];

pub fn violations(tree: &SourceTree) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for module in tree.modules.iter().filter(|it| it.len() == 1 && layer(it).is_none()) {
        if !is_facade(tree, module) {
            found.insert(format!("`{}` is not in the table of layers", module[0]));
        }
    }
    for file in &tree.files {
        if file.module.first().is_none_or(|top| top != "sys") {
            let message = |line| format!("{}:{line}: `unsafe` belongs in `sys`", file.name);
            found.extend(file.scan.unsafe_lines.iter().map(message));
        }
        found.extend(forbidden_uses(tree, file));
    }
    found
}

fn layer(module: &[String]) -> Option<usize> {
    let top = module.first()?;
    LAYERS.iter().position(|names| names.contains(&top.as_str()))
}

/// Whether `module` is inline in `lib.rs` and defines nothing, so that it only re-exports.
fn is_facade(tree: &SourceTree, module: &[String]) -> bool {
    let is_inline = tree.files.iter().all(|file| !file.module.starts_with(module));
    is_inline
        && tree.file_of(module).is_some_and(|root| {
            root.scan.mentions.iter().any(|it| it.scope == module && it.is_reexport)
                && root.scan.items.iter().all(|(scope, _)| !scope.starts_with(module))
        })
}

/// Reports the first line on which the file uses each module that it may not.
fn forbidden_uses(tree: &SourceTree, file: &File) -> Vec<String> {
    let (mut reported, mut found) = (BTreeSet::new(), Vec::new());
    for mention in file.scan.mentions.iter().filter(|it| layer(&it.scope).is_some()) {
        for target in tree.targets(mention) {
            // Code in `lib.rs` may use any layer, so no layer may use that code.
            let is_root_item = target.module.is_empty() && !target.is_module;
            let root = is_root_item.then(|| "an item of lib.rs, which is in no layer".to_owned());
            let used = target.via.iter().chain([&target.module]);
            for what in used.filter_map(|it| objection(tree, &mention.scope, it)).chain(root) {
                if reported.insert(what.clone()) {
                    let path = mention.path.join("::");
                    found.push(format!("{}:{}: `{path}` uses {what}", file.name, mention.line));
                }
            }
        }
    }
    found
}

fn objection(tree: &SourceTree, user: &[String], used: &[String]) -> Option<String> {
    if layer(used)? >= layer(user)? && user[0] != used[0] {
        return Some(format!("`{}`, which is not in an earlier layer than `{}`", used[0], user[0]));
    }
    // An inline module of `backends/mod.rs`, such as its tests, is not a backend.
    let backend = |module: &[String]| match &tree.file_of(module)?.module[..] {
        [top, name, ..] if top == "backends" => Some(name),
        _ => None,
    };
    let (user, used) = (backend(user)?, backend(used)?);
    (user != used && user != "registry").then(|| format!("its sibling `backends::{used}`"))
}
