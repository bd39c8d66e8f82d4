//! The spelling of limits.

use std::time::Duration;

use sandbox_policy::{Layers, Limit, Limits, Policy};

use crate::assert_says;

#[test]
fn limits_read_in_their_usual_spellings() {
    for (text, millis) in [
        ("90", 90_000),
        ("0.25", 250),
        ("500ms", 500),
        (" 5 Minutes", 300_000),
        ("1h 30m", 5_400_000),
    ] {
        assert_eq!(Limits::parse_timeout(text), Ok(Limit::Max(Duration::from_millis(millis))));
    }
    for text in ["512m", "512MB", "512 MiB", "0.5G", "524288K", "536870912"] {
        assert_eq!(Limits::parse_memory(text), Ok(Limit::Max(512 << 20)), "{text}");
    }
    assert_eq!(Limits::parse_max_output("10"), Ok(Limit::Max(10)));
    assert_eq!(Limits::parse_cpus("0.5"), Ok(Limit::Max(0.5)));
    assert_eq!(Limits::parse_pids("256"), Ok(Limit::Max(256)));
}

#[test]
fn zero_and_none_mean_no_limit() {
    for text in ["0", "none", "None"] {
        assert_eq!(Limits::parse_timeout(text), Ok(Limit::None));
        assert_eq!(Limits::parse_memory(text), Ok(Limit::None));
        assert_eq!(Limits::parse_max_output(text), Ok(Limit::None));
        assert_eq!(Limits::parse_cpus(text), Ok(Limit::None));
        assert_eq!(Limits::parse_pids(text), Ok(Limit::None));
    }
    assert_eq!(Limit::Max(0).get(), None);
}

#[test]
fn a_bad_limit_is_refused_by_name() {
    let common = ["", "-1", "lots", "1,5", "1.2.3", "NaN", "inf", "99999999999999999999"];
    for text in common.into_iter().chain(["0.0000000001"]) {
        assert_says(Limits::parse_timeout(text).unwrap_err(), &["timeout", text]);
        assert_says(Limits::parse_memory(text).unwrap_err(), &["memory", text]);
        assert_says(Limits::parse_max_output(text).unwrap_err(), &["output", text]);
        assert_says(Limits::parse_cpus(text).unwrap_err(), &["cpus", text]);
        assert_says(Limits::parse_pids(text).unwrap_err(), &["pids", text]);
    }
    assert_says(Limits::parse_timeout("1h30").unwrap_err(), &["lacks its last unit"]);
    assert_says(Limits::parse_timeout("5x").unwrap_err(), &["unknown unit \"x\""]);
    assert_says(Limits::parse_memory("1024").unwrap_err(), &["did you mean 1024M?"]);
    assert_says(Limits::parse_memory("4K").unwrap_err(), &["under 1M"]);
    assert_says(Limits::parse_memory("9000000T").unwrap_err(), &["too large"]);
    assert_says(Limits::parse_pids("2.5").unwrap_err(), &["whole number"]);
}

#[test]
fn a_limit_set_in_code_is_checked_too() {
    let refusal = |change: fn(&mut Policy)| {
        let mut policy = Policy::default();
        change(&mut policy);
        Layers::default().push("code", policy).merge().unwrap_err()
    };
    assert_says(refusal(|p| p.limits.memory = Some(Limit::Max(512))), &["code: limits.memory"]);
    assert_says(refusal(|p| p.limits.cpus = Some(Limit::Max(f64::NAN))), &["limits.cpus"]);
    assert_says(refusal(|p| p.limits.timeout = Some(Limit::Max(Duration::MAX))), &["too large"]);
}
