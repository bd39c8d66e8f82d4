use sandbox_tests::Fixture;

#[test]
fn a_bad_limit_is_refused_by_name_as_a_flag_and_as_a_key() {
    let fx = Fixture::auto();
    for (key, value, cause) in [
        ("timeout", "-1", "negative"),
        ("timeout", "99999999999999999999h", "too large"),
        ("timeout", "soon", "number"),
        ("memory", "512", "did you mean 512M"),
        ("memory", "-1G", "negative"),
        ("memory", "99999999999T", "too large"),
        ("cpus", "NaN", "number"),
        ("cpus", "0.0001", "under"),
        ("pids", "1.5", "whole"),
        ("pids", "4294967296", "too large"),
        ("max_output", "1X", "unknown unit"),
    ] {
        let flag = format!("--{}", key.replace('_', "-"));
        fx.sandbox(&[&flag, value]).probe(&["write", "ran", ""]).refused(cause).says(&flag);
        let policy = fx.write(fx.outside("p.toml"), format!("[limits]\n{key} = \"{value}\""));
        fx.sandbox(&["--policy", &policy]).probe(&["write", "ran", ""]).refused(cause).says(key);
    }
    assert!(!fx.exists("ran"));
}

#[test]
fn zero_or_none_lifts_a_presets_limit_and_the_largest_values_run() {
    let fx = Fixture::auto();
    let run = |values: [&str; 5]| {
        let flags = ["--timeout", "--memory", "--cpus", "--pids", "--max-output"];
        let flags = flags.into_iter().zip(values).flat_map(<[_; 2]>::from);
        let outcome = fx.sandbox(&["--preset", "scratch"]).args(flags).probe(&["echo", ""]);
        let stated = &outcome.exits(0).report["guarantees"];
        ["timeout", "memory", "cpus", "pids"].map(|name| stated[name].is_string())
    };
    assert_eq!(run(["0"; 5]), [false; 4]);
    assert_eq!(run(["none"; 5]), [false; 4]);
    assert_eq!(run(["36500d", "8388607T", "65536", "4194304", "8388607T"]), [true; 4]);
}
