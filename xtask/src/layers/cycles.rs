//! Finds import cycles among the files of a crate.
//!
//! A file uses the file that defines what it names. Neither `mod x;` nor a re-export is a use, so a
//! parent may re-export a child that uses it, as long as its own code does not use that child.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::source_tree::SourceTree;

/// For each file, the files that it uses, and the first line that does so.
type Graph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, usize>>;

/// Reports a shortest cycle through each file that is in one and has not been reported yet.
pub fn violations(tree: &SourceTree) -> BTreeSet<String> {
    let graph = graph(tree);
    let (mut reported, mut found) = (BTreeSet::new(), BTreeSet::new());
    for &start in graph.keys() {
        if let Some(cycle) = shortest_cycle(&graph, start).filter(|_| !reported.contains(start)) {
            let step = |pair: &[&str]| format!("{}:{} -> ", pair[0], graph[pair[0]][pair[1]]);
            let steps: String = cycle.windows(2).map(step).collect();
            found.insert(format!("import cycle: {steps}{start}"));
            reported.extend(cycle);
        }
    }
    found
}

fn graph(tree: &SourceTree) -> Graph<'_> {
    let mut graph = Graph::new();
    for file in &tree.files {
        let uses = graph.entry(&file.name).or_default();
        for mention in file.scan.mentions.iter().filter(|it| !it.is_reexport) {
            // Importing a module is not a use yet: the paths that go through it are.
            for target in tree.targets(mention).iter().filter(|it| !it.is_module) {
                if let Some(used) = tree.file_of(&target.module).filter(|it| it.name != file.name) {
                    uses.entry(&used.name).or_insert(mention.line);
                }
            }
        }
    }
    graph
}

/// The files from `start` back to `start`.
fn shortest_cycle<'a>(graph: &Graph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let (mut seen, mut paths) = (BTreeSet::new(), VecDeque::from([vec![start]]));
    while let Some(path) = paths.pop_front() {
        for &next in graph[path.last()?].keys().filter(|next| seen.insert(**next)) {
            let longer = [&path[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            paths.push_back(longer);
        }
    }
    None
}
