//! Explains a failed `npm install` in a project that uses Husky, whose `prepare` script writes its
//! protected hooks again.

use std::path::Path;

use super::Finding;
use crate::{Exit, Job};

const PACKAGE_MANAGERS: [&str; 4] = ["npm", "pnpm", "yarn", "bun"];
const INSTALL_COMMANDS: [&str; 4] = ["install", "i", "ci", "prepare"];

pub(super) fn hint(job: &Job, exit: &Exit) -> Option<Finding> {
    exit.code.filter(|code| *code != 0)?;
    let program = Path::new(job.program()).file_name();
    let words = || {
        let arguments = program.into_iter().chain(job.args().iter().map(|it| &**it));
        arguments.filter_map(|it| it.to_str()).flat_map(str::split_whitespace)
    };
    let installs = words().any(|word| PACKAGE_MANAGERS.contains(&word))
        && (words().any(|word| INSTALL_COMMANDS.contains(&word)) || job.args().is_empty());
    let mut protected = job.git.protected.files.keys();
    (installs && protected.any(|it| it.ends_with(".husky/_") && job.is_only_guarded(it))).then(
        || {
            Finding::Hint(
            "Husky's hooks are read-only; if it failed to install them again, add `--env HUSKY=0`"
                .into(),
        )
        },
    )
}
