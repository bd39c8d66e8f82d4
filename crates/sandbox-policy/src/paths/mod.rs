//! Rules about paths, and the reference answer to "may this path be used?".

mod evaluate;
pub(crate) mod glob;
mod glob_set;
mod places;
mod rule;
mod sensitive;
pub(crate) mod wildcard;

pub use evaluate::{Access, Decision, PathRules};
pub use glob::Glob;
pub use glob_set::{GlobMatch, GlobSet};
pub(crate) use places::normalized;
pub use places::{Places, deny_rules};
pub(crate) use rule::Reason;
pub use rule::{PathRule, RuleKind};
pub use sensitive::{is_too_wide, looks_secret};
