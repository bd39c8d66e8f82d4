//! The files of one crate, and the modules that each path in them leads to.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};

use super::scan::{Mention, Scan, Segments};
use crate::files;

pub struct File {
    /// Its path below `src`.
    pub name: String,
    pub module: Segments,
    pub scan: Scan,
}

pub struct SourceTree {
    pub files: Vec<File>,
    pub modules: BTreeSet<Segments>,
}

/// Where a path leads.
#[derive(Default)]
pub struct Target {
    /// The module that defines the item, or that the path names.
    pub module: Segments,
    pub is_module: bool,
    /// The modules whose imports the path goes through.
    pub via: Vec<Segments>,
}

/// The lookups that are in progress. Imports, and globs above all, may lead in a circle.
type Pending = Vec<(Segments, String)>;

impl SourceTree {
    pub fn read(src: &Path) -> Result<Self> {
        let mut texts = Vec::new();
        for path in files::beneath(src)? {
            if path.extension().is_some_and(|it| it == "rs") {
                texts.push((path.display().to_string(), files::read(src.join(path))?));
            }
        }
        Self::new(texts).with_context(|| format!("in {}", src.display()))
    }

    /// Takes each file's path below `src`, and its text.
    pub fn new(texts: Vec<(String, String)>) -> Result<Self> {
        let (mut files, mut modules) = (Vec::new(), BTreeSet::new());
        for (name, text) in texts {
            let stem = name.trim_end_matches(".rs").trim_end_matches("/mod");
            let module: Segments = match stem {
                "lib" => Vec::new(),
                _ => stem.split('/').map(String::from).collect(),
            };
            let scan = Scan::new(&text, &module).with_context(|| format!("cannot parse {name}"))?;
            modules.extend((1..=module.len()).map(|depth| module[..depth].to_vec()));
            modules.extend(scan.modules.iter().cloned());
            files.push(File { name, module, scan });
        }
        Ok(Self { files, modules })
    }

    /// The file that holds a module, which may be an inline one.
    pub fn file_of(&self, module: &[String]) -> Option<&File> {
        let enclosing = self.files.iter().filter(|file| module.starts_with(&file.module));
        enclosing.max_by_key(|file| file.module.len())
    }

    /// A path has several targets where `cfg` chooses among imports, and none if it leaves the
    /// crate.
    pub fn targets(&self, mention: &Mention) -> Vec<Target> {
        let mut targets = self.resolve(&mention.scope, &mention.path, &mut Vec::new());
        // Outside a `use`, a module's name with nothing after it is a variable or a field.
        if mention.binds.is_none() && mention.path.len() == 1 {
            targets.retain(|target| !target.is_module);
        }
        targets
    }

    fn resolve(&self, scope: &[String], path: &[String], pending: &mut Pending) -> Vec<Target> {
        let mut targets = vec![Target { module: scope.into(), is_module: true, via: Vec::new() }];
        for (index, segment) in path.iter().enumerate() {
            let mut next = Vec::new();
            for mut target in targets {
                match segment.as_str() {
                    _ if !target.is_module => {}
                    "crate" => target.module.clear(),
                    "super" => drop(target.module.pop()),
                    "self" => {}
                    name => {
                        let found = self.look_up(&target.module, name, pending);
                        // A macro may define the item, or it is imported from another crate.
                        target.is_module = false;
                        let is_last_known = found.is_empty() && index > 0;
                        next.extend(found.into_iter().map(|mut it| {
                            it.via.extend(target.via.iter().cloned());
                            it
                        }));
                        if !is_last_known {
                            continue;
                        }
                    }
                }
                next.push(target);
            }
            targets = next;
        }
        targets
    }

    /// What `name` means in `module`.
    fn look_up(&self, module: &[String], name: &str, pending: &mut Pending) -> Vec<Target> {
        let key = (module.to_vec(), name.to_owned());
        let child = [module, &[name.into()]].concat();
        if self.modules.contains(&child) {
            return vec![Target { module: child, is_module: true, via: Vec::new() }];
        }
        let Some(file) = self.file_of(module).filter(|_| !pending.contains(&key)) else {
            return Vec::new();
        };
        let imports = |wanted: &str| -> Vec<&Mention> {
            let binds = |it: &&Mention| it.binds.as_deref() == Some(wanted) && it.scope == module;
            file.scan.mentions.iter().filter(binds).collect()
        };
        let is_defined = file.scan.items.contains(&key);
        pending.push(key);
        let mut found = Vec::new();
        for import in imports(name) {
            found.extend(self.resolve(module, &import.path, pending));
        }
        if imports(name).is_empty() && !is_defined {
            for glob in imports("*") {
                for source in self.resolve(module, &glob.path, pending) {
                    if source.is_module {
                        found.extend(self.look_up(&source.module, name, pending));
                    }
                }
            }
        }
        pending.pop();
        found.iter_mut().for_each(|target| target.via.push(module.into()));
        found.extend(is_defined.then(|| Target { module: module.into(), ..Target::default() }));
        found
    }
}
