//! Prints the access that a policy gives to two paths.

use std::path::Path;

use sandbox_policy::{Layers, Places, Policy};

fn main() -> Result<(), sandbox_policy::Error> {
    let policy = Policy::from_toml("filesystem.deny = ['**/.env']")?;
    let effective = Layers::default().push("mine", policy).merge()?;
    let rules = effective.path_rules(&Places::new("/project"))?;
    let access = |path| rules.decide(Path::new(path)).access;
    println!("{:?} {:?}", access("/project/main.rs"), access("/project/.env"));
    Ok(())
}
