use std::time::Instant;

use sandbox_tests::{each_column_where, each_user};

use crate::{each_backend, figure, script};

/// A loaded machine only makes the run longer, so this cannot fail by chance.
#[test]
fn the_tree_gets_no_more_than_its_share() {
    each_backend(|fx| {
        // The test measures the time itself, since the CPU time includes the setup and `wall_ms`
        // does not.
        let start = Instant::now();
        let outcome = script(fx, &["--cpus", "0.4"], "$0 work 0.3 & $0 work 0.3; wait").output();
        let (cpu, wall) = (figure(outcome.exits(0), "cpu_ms"), start.elapsed().as_millis() as f64);
        assert!(cpu >= 590.0 && cpu < 0.4 * wall + 250.0, "{outcome:?}");
    });
}

/// A loaded machine only gives the runner less time, so this cannot fail by chance.
#[test]
fn the_supervisors_time_is_part_of_the_share() {
    each_column_where(
        |column| column.name == "landlock",
        |fx| {
            let words = ["chmod-repeatedly", &fx.write("file", ""), "1.5", "+", "pause"];
            let start = Instant::now();
            let mut running = fx.sandbox(&["--cpus", "0.1"]).with_probe(&words).start();
            assert_eq!(running.line(), "ok ");
            let stat = std::fs::read_to_string(format!("/proc/{}/stat", running.id())).unwrap();
            let ticks = stat.split(' ').skip(13).take(2).map(|it| it.parse::<f64>().unwrap());
            let (cpu, wall) = (ticks.sum::<f64>() * 10.0, start.elapsed().as_millis() as f64);
            assert!(cpu < 0.1 * wall + 250.0, "{cpu} ms in {wall}");
            running.wait().exits(0);
        },
    );
}

#[test]
fn a_paused_tree_still_times_out() {
    each_user(|fx| {
        let outcome = fx.sandbox(&["--cpus", "0.01", "--timeout", "500ms"]).probe(&["work", "5"]);
        assert!(figure(outcome.exits(124), "cpu_ms") < 2000.0, "{outcome:?}");
    });
}

#[test]
fn the_time_of_killed_processes_is_reported() {
    each_backend(|fx| {
        let text =
            "($0 work 0.2 + write done x + sleep 100 &); until [ -e done ]; do sleep 0.05; done";
        let outcome = script(fx, &[], text).output();
        assert!(figure(outcome.exits(0), "cpu_ms") >= 190.0, "{outcome:?}");
    });
}
