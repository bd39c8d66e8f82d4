//! `cargo xtask release --dry-run|--publish [--tag TAG]`: checks every crate and packages it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::files;
use crate::shell::{self, command};
use crate::workspace::{self, Package, VERSION};

const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];

pub fn run(args: &[String]) -> Result<()> {
    let (publish, tag) = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["--dry-run"] => (false, None),
        ["--dry-run", "--tag", tag] => (false, Some(tag)),
        ["--publish", "--tag", tag] => (true, Some(tag)),
        _ => bail!("usage: cargo xtask release --dry-run [--tag TAG] | --publish --tag TAG"),
    };
    if let Some(tag) = tag {
        ensure!(tag == format!("v{VERSION}"), "the tag is {tag}, and the version is {VERSION}");
    }
    let crates = in_dependency_order(workspace::published()?)?;
    let selection: Vec<_> = crates.iter().flat_map(|it| ["--package", it.name()]).collect();
    let package = "cargo package --quiet --locked --allow-dirty --no-verify";
    shell::run(command(package).args(&selection))?;

    let unpacked = files::fresh("unpacked")?;
    let mut problems = Vec::new();
    for package in &crates {
        let stem = format!("{}-{VERSION}", package.name());
        let file = shell::target_dir().join(format!("package/{stem}.crate"));
        // A package's files have a fixed mtime, so without --touch cargo would treat them as
        // unchanged.
        shell::run(command("tar --touch -xf").arg(&file).current_dir(&unpacked))?;
        let found = problems_of(package, &unpacked.join(stem))?;
        problems.extend(found.iter().map(|problem| format!("{}: {problem}", package.name())));
        println!("{}", file.display());
    }
    ensure!(problems.is_empty(), "not ready to publish:\n  {}", problems.join("\n  "));
    compile(&crates, &unpacked)?;

    if publish {
        shell::run(command("cargo publish --locked").args(&selection))?;
    }
    Ok(())
}

/// The requirement on each crate of this workspace that a package depends on.
fn siblings(package: &Package) -> impl Iterator<Item = (&str, &str)> {
    let local = package.list("dependencies").iter().filter(|it| it["path"].is_string());
    local.filter_map(|it| it["name"].as_str().zip(it["req"].as_str()))
}

fn in_dependency_order(mut waiting: Vec<Package>) -> Result<Vec<Package>> {
    let mut ordered = Vec::<Package>::new();
    while let Some(first) = waiting.first() {
        let is_placed = |name: &str| ordered.iter().any(|it| it.name() == name);
        let ready = waiting.iter().position(|it| siblings(it).all(|(name, _)| is_placed(name)));
        let stuck = || format!("{} depends on a cycle or an unpublished crate", first.name());
        ordered.push(waiting.remove(ready.with_context(stuck)?));
    }
    Ok(ordered)
}

/// Lists the problems of a package whose published files are in `directory`.
fn problems_of(package: &Package, directory: &Path) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    let mut need = |holds: bool, problem: String| problems.extend((!holds).then_some(problem));

    need(package.text("version") == VERSION, format!("its version is not {VERSION}"));
    for (name, wanted) in siblings(package) {
        need(wanted == format!("={VERSION}"), format!("it asks for {name} {wanted}"));
    }
    for field in ["description", "license", "readme", "rust_version", "keywords", "categories"] {
        let is_set = !package.text(field).is_empty() || !package.list(field).is_empty();
        need(is_set, format!("its manifest has no {field}"));
    }
    for name in LICENCES {
        let is_same = files::read(directory.join(name)).ok() == Some(files::read(name)?);
        need(is_same, format!("it lacks the workspace's {name}"));
    }
    let readme = files::read(directory.join("README.md")).unwrap_or_default();
    for feature in package.features() {
        let has_row = readme.lines().any(|line| line.starts_with(&format!("| `{feature}`")));
        need(has_row, format!("its README has no row for the feature `{feature}`"));
    }
    let packed = files::beneath(directory)?;
    need(packed.iter().any(|path| path.starts_with("examples")), "it has no example".into());
    Ok(problems)
}

/// Checks the packages as they would be downloaded, with their tests and examples. A file outside
/// a crate's directory is not there to be read. One workspace of them all reuses what clippy
/// compiled, where `cargo package` would build each crate's dependencies afresh.
fn compile(crates: &[Package], unpacked: &Path) -> Result<()> {
    let mut manifest = String::from("[workspace]\nresolver = '3'\nmembers = ['sandbox-*']\n");
    manifest += "[profile.dev]\ndebug = false\n[patch.crates-io]\n";
    for name in crates.iter().map(Package::name) {
        manifest += &format!("{name}.path = '{name}-{VERSION}'\n");
    }
    files::write(unpacked.join("Cargo.toml"), manifest)?;
    files::copy("Cargo.lock", unpacked.join("Cargo.lock"))?;
    let mut check = command("cargo check --quiet --all-targets --all-features");
    shell::run(check.arg("--target-dir").arg(shell::target_dir()).current_dir(unpacked))
}
