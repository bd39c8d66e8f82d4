//! Request rules, and the reference answer to "may this HTTP request be sent?".

mod path;
mod rule;
mod rules;

pub use rule::RequestRule;
pub use rules::{RequestRules, RequestVerdict, request_fix};
