//! `cargo xtask layers`: checks which modules use which, and how much API is hidden.

mod cycles;
mod order;
mod scan;
mod source_tree;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

use crate::workspace;
use source_tree::SourceTree;

/// Hidden items tie the crates to each other's exact version, and no semver check sees them.
const MAX_DOC_HIDDEN: usize = 10;

type Rule = fn(&SourceTree) -> BTreeSet<String>;

const RULES: &[(&str, Rule)] =
    &[("sandbox-backends", order::violations), ("sandbox-egress", cycles::violations)];

pub fn run(args: &[String]) -> Result<()> {
    ensure!(args.is_empty(), "`layers` takes no arguments");
    let mut crates = Vec::new();
    for package in workspace::published()? {
        crates
            .push((package.name().to_owned(), SourceTree::read(&package.directory().join("src"))?));
    }
    let mut found = Vec::new();
    for (name, rule) in RULES {
        let (_, tree) = crates.iter().find(|it| it.0 == *name).context(format!("no {name}"))?;
        found.extend(rule(tree).iter().map(|violation| format!("{name}: {violation}")));
    }
    found.extend(too_much_hidden(&crates));
    found.iter().for_each(|violation| eprintln!("{violation}"));
    ensure!(found.is_empty(), "violations of the layout: {}", found.len());
    Ok(())
}

fn too_much_hidden(crates: &[(String, SourceTree)]) -> Option<String> {
    let mut places = Vec::new();
    for (name, tree) in crates {
        for file in &tree.files {
            let place = |line| format!("\n  {name}/src/{}:{line}", file.name);
            places.extend(file.scan.doc_hidden_lines.iter().map(place));
        }
    }
    let (count, places) = (places.len(), places.concat());
    (count > MAX_DOC_HIDDEN)
        .then(|| format!("{count} items are #[doc(hidden)], and {MAX_DOC_HIDDEN} may be:{places}"))
}
