//! The builder's methods for variables. Nothing is run.

#![allow(clippy::unwrap_used, reason = "the helpers of tests may panic too")]

use std::ffi::{OsStr, OsString};

use sandbox_kit::Command;

fn kept(command: &Command, parent: &[&OsStr]) -> Vec<OsString> {
    let (parent, policy) = (parent.iter().map(|name| (name, "x")), command.effective_policy());
    sandbox_kit::env::filter(parent, policy.unwrap().env()).into_variables().into_keys().collect()
}

#[test]
fn of_setting_and_removing_the_later_wins() {
    let mut command = Command::new("true");
    command.env("A_1", "x").env("B", "x").env_remove("A_*").env("A_2", "x");
    assert_eq!(kept(&command, &[]), ["A_2", "B"]);
}

#[cfg(unix)]
#[test]
fn a_name_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;
    let names = [b"A\xfe", b"A\xff"].map(|name| OsStr::from_bytes(name));
    assert_eq!(kept(Command::new("true").env_pass(names[0]), &names), [names[0]]);
    assert_eq!(kept(Command::new("true").env_pass("A?").env_remove(names[0]), &names), [names[1]]);
}
