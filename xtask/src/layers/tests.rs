//! Each rule on small source trees, with controls that pass.

use super::{Rule, SourceTree, cycles, order, too_much_hidden};

type Files<'a> = &'a [(&'a str, &'a str)];

const LAYERED: Files = &[
    (
        "lib.rs",
        "mod sys; mod model; mod backends; mod run; mod doctor; mod learn;
         pub use model::Report; pub use run::{Child, Handle as Remote}; pub use doctor::*;
         pub mod internal { pub use crate::run::Child; }",
    ),
    ("sys/mod.rs", "pub fn call() { unsafe {} }"),
    ("model/mod.rs", "pub struct Report;"),
    ("backends/mod.rs", "mod host; pub use host::Host; pub fn shared() { registry::all() }"),
    ("backends/registry.rs", "use super::{host::Host, landlock}; pub fn all() {}"),
    ("backends/host.rs", "pub struct Host;"),
    ("backends/landlock/mod.rs", "pub struct Landlock;"),
    ("run/mod.rs", "use crate::{Report, backends::Host}; pub struct Child; pub struct Handle;"),
    ("doctor.rs", "pub struct Doctor(crate::Child);"),
    ("learn.rs", ""),
];

fn tree(files: &[(&str, &str)]) -> SourceTree {
    SourceTree::new(files.iter().map(|it| (it.0.into(), it.1.into())).collect()).unwrap()
}

/// Asserts that the one violation contains `expected`, or that there is none if it is empty.
#[track_caller]
fn check(rule: Rule, files: Files, expected: &str) {
    let found = Vec::from_iter(rule(&tree(files)));
    let is_right = match &found[..] {
        [] => expected.is_empty(),
        [violation] => !expected.is_empty() && violation.contains(expected),
        _ => false,
    };
    assert!(is_right, "expected {expected:?}, found {found:?} in {:?}", files.last());
}

/// Adds `text` to a file of [`LAYERED`], or adds the file.
#[track_caller]
fn check_layers(name: &str, text: &str, expected: &str) {
    let (same, mut files): (Vec<_>, Vec<_>) = LAYERED.iter().copied().partition(|it| it.0 == name);
    let text = format!("{} {text}", same.first().map_or("", |it| it.1));
    files.push((name, &text));
    check(order::violations, &files, expected);
}

#[test]
fn a_later_layer_is_found_however_it_is_named() {
    for text in [
        "use crate::LAYER::ITEM;",
        "use crate::LAYER;",
        "use crate::LAYER::*;",
        "use crate::{sys, LAYER::{self, ITEM}};",
        "use {std::io, crate::LAYER::ITEM as Other};",
        "pub use crate::LAYER::ITEM;",
        "use super::super::LAYER::ITEM;",
        "mod inner { use super::super::super::LAYER::ITEM; }",
        "fn f(x: crate::LAYER::ITEM) {}",
        "fn f() { Vec::<crate::LAYER::ITEM>::new(); }",
        "struct Wrapper(pub (crate::LAYER::ITEM, u8));",
        "fn f() { assert!(matches!(x, crate::LAYER::ITEM)); }",
        "macro_rules! m { () => { $crate::LAYER::ITEM } }",
        "macro_rules! m { () => { use $crate::{LAYER::ITEM}; } }",
        r#"struct S { #[serde(with = "crate::LAYER::ITEM")] x: u8 }"#,
        "use crate::ITEM;",
        "fn f() { crate::ITEM::new() }",
        "use crate::*; fn f(x: ITEM) {}",
        "use crate as root; fn f(x: root::ITEM) {}",
        "#[cfg(windows)] use crate::ITEM;",
    ] {
        let with = |layer, item| text.replace("LAYER", layer).replace("ITEM", item);
        check_layers("linux/file.rs", &with("run", "Child"), "uses `run`");
        check_layers("linux/file.rs", &with("model", "Report"), "");
    }
}

#[test]
fn reexports_of_the_crate_root_are_followed() {
    check_layers("model/a.rs", "use crate::Remote;", "model/a.rs:1: `crate::Remote` uses `run`");
    check_layers("model/a.rs", "use crate::internal::Child;", "uses `run`");
    check_layers("run/a.rs", "use crate::Doctor;", "uses `doctor`");
    check_layers("run/a.rs", "use crate::{Remote, internal::Child};", "");
}

#[test]
fn comments_visibility_and_variables_are_not_uses() {
    for text in [
        "/// See [`crate::run::Child`].\n fn f() {} // crate::run",
        "//! [crate::Child]\n",
        r#"const TEXT: &str = "see crate::run::Child";"#,
        "pub(in crate::run) fn f() {}",
        "use crate::*; fn f(run: u8) -> u8 { run }",
        "mod run { pub struct Child; } use run::Child;",
    ] {
        check_layers("model/a.rs", text, "");
    }
}

#[test]
fn the_readers_do_not_use_each_other() {
    check_layers("learn.rs", "use crate::doctor::Doctor;", "uses `doctor`");
    check_layers("learn.rs", "use crate::run::Child;", "");
}

#[test]
fn all_code_is_in_a_layer() {
    check_layers("util.rs", "", "`util` is not in the table");
    check_layers("lib.rs", "mod util { pub fn f() {} }", "`util` is not in the table");
    check_layers("lib.rs", r#"#[path = "../util.rs"] mod util;"#, "`util` is not in the table");
    check_layers("model/a.rs", "use crate::helper;", "an item of lib.rs");
    check_layers("contract.rs", "", "");
}

#[test]
fn a_backend_uses_no_sibling() {
    let file = "backends/landlock/files.rs";
    check_layers(file, "use crate::backends::host::Host;", "sibling `backends::host`");
    check_layers(file, "use super::super::Host;", "sibling `backends::host`");
    check_layers(file, "use crate::backends; fn f() { backends::registry::all() }", "registry");
    check_layers(file, "use super::Landlock; use crate::backends::shared;", "");
    check_layers("backends/registry.rs", "use super::landlock::Landlock;", "");
    check_layers("backends/mod.rs", "mod tests { use super::landlock::Landlock; }", "");
}

#[test]
fn unsafe_is_only_in_sys() {
    for text in ["fn f() { unsafe {} }", "unsafe impl Send for A {}", "m!(unsafe { f() });"] {
        check_layers("run/a.rs", text, "run/a.rs:1: `unsafe`");
        check_layers("lib.rs", text, "`unsafe`");
        check_layers("sys/a.rs", text, "");
    }
    check_layers("run/a.rs", "#![forbid(unsafe_code)] // unsafe", "");
}

#[test]
fn a_cycle_of_files_is_found() {
    let with = |c| {
        [
            ("lib.rs", "mod a; mod b; mod c; pub use a::A; fn lock() {}"),
            ("a.rs", "use crate::{b, lock}; pub struct A(b::B);"),
            ("b.rs", "pub struct B(super::c::C);"),
            ("c.rs", c),
        ]
    };
    check(cycles::violations, &with("use crate::A;"), "a.rs:1 -> b.rs:1 -> c.rs:1 -> a.rs");
    check(cycles::violations, &with("use crate::lock; mod tests { use super::*; }"), "");
}

#[test]
fn a_parent_may_reexport_a_child_that_uses_it_but_not_use_it() {
    let with = |parent| [("p/child.rs", "use super::Shared; pub struct C;"), ("p/mod.rs", parent)];
    for (parent, expected) in [
        ("mod child; pub struct Shared;", ""),
        ("mod child; pub(crate) use child::C; pub struct Shared;", ""),
        ("mod child; pub use child::C; pub struct Shared(C);", "import cycle"),
        ("mod child; pub use child::*; pub struct Shared(C);", "import cycle"),
        ("mod child; pub struct Shared(child::C);", "import cycle"),
    ] {
        check(cycles::violations, &with(parent), expected);
    }
}

#[test]
fn ten_items_may_be_hidden_in_all_crates_together() {
    let five = "#[doc(hidden)] pub fn f() {} /// #[doc(hidden)]\n".repeat(5);
    let crates = |extra| {
        [five.as_str(), five.as_str(), extra]
            .map(|text: &str| ("name".to_owned(), tree(&[("lib.rs", text)])))
    };
    assert_eq!(too_much_hidden(&crates("#[doc(alias = \"hidden\")] struct A;")), None);
    let found = too_much_hidden(&crates("#[cfg_attr(unix, doc(hidden))] struct A;"));
    assert!(found.unwrap().starts_with("11 items"));
}
