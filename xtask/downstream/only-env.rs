//! Prints the names of its own environment variables that pass the filter.

use sandbox_env::{Env, Inherit};

fn main() {
    let mut policy = Env::default();
    policy.inherit = Some(Inherit::All);
    for name in sandbox_env::filter(std::env::vars_os(), &policy).variables().keys() {
        println!("{}", name.display());
    }
}
