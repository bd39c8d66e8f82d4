use sandbox_tests::{Column, Engine, Fixture, Invocation, Running, each_column_where, tool};

/// Runs `test` on the `docker` and the `podman` column.
pub fn each_engine(mut test: impl FnMut(&Fixture, &Engine)) {
    each_column_where(|it| matches!(it.name, "docker" | "podman"), |fx| test(fx, &engine_of(fx)));
}

/// Runs `test` on Docker alone, for behaviour that is the same on every engine.
pub fn on_docker(mut test: impl FnMut(&Fixture, &Engine)) {
    each_column_where(|it| it.name == "docker", |fx| test(fx, &engine_of(fx)));
}

fn engine_of(fx: &Fixture) -> Engine {
    let Column { backend, .. } = fx.column;
    if backend == "docker" { Engine::docker() } else { Engine::podman() }.unwrap()
}

pub fn shell(sandbox: Invocation, script: &str) -> Invocation {
    sandbox.args(["--", "sh", "-c", script])
}

/// Waits until the command has said `ready`, and returns its container.
pub fn ready(running: &mut Running, engine: &Engine) -> String {
    assert_eq!(running.line(), "ready");
    let [container] = <[String; 1]>::try_from(engine.containers_of(running.id())).unwrap();
    container
}

/// Runs the invocation to its end, and asserts that it leaves no container.
pub fn run_without_leftovers(invocation: Invocation, engine: &Engine) -> sandbox_tests::Outcome {
    let running = invocation.start();
    let process = running.id();
    let outcome = running.wait();
    assert_eq!(engine.containers_of(process), [""; 0], "{outcome:?}");
    outcome
}

/// Starts the invocation on a PTY of 31 rows and 97 columns. What the test sends is typed there.
pub fn on_terminal(fx: &Fixture, invocation: Invocation) -> Option<Running> {
    let inner = invocation.into_command();
    let words = [inner.get_program()].into_iter().chain(inner.get_args());
    let quoted = words.map(|it| format!(" '{}'", it.to_str().unwrap().replace('\'', r"'\''")));
    let mut command = fx.command(tool("script")?);
    command.envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let line = format!("stty rows 31 cols 97; exec{}", quoted.collect::<String>());
    command.args(["--quiet", "--return", "--command", &line, "/dev/null"]);
    Some(Running::start(command, None))
}

/// The command has a terminal of the right size, and gets keys and Ctrl-C from it.
pub fn check_terminal(fx: &Fixture, sandbox: Invocation) {
    let script = "trap 'echo interrupted; exit 7' INT; echo ready; read -r word
        until test \"$(stty size 2>&1)\" = '31 97'; do sleep 0.1; done
        tty >/dev/null && echo \"got $word\" >/dev/tty; while :; do sleep 0.1; done";
    let Some(mut running) = on_terminal(fx, shell(sandbox, script)) else { return };
    assert_eq!(running.line(), "ready\r");
    running.send("keys\r");
    assert_eq!([running.line(), running.line()], ["keys\r", "got keys\r"]);
    running.send("\x03");
    assert!(running.line().ends_with("interrupted\r"));
    running.wait().exits(7);
}
