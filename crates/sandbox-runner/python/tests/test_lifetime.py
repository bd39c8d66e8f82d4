"""Ctrl-C, a dead server, threads, `fork` and the interpreter's exit. None may leave a process."""

import contextlib
import gc
import os
import pickle
import shutil
import signal
import subprocess
import sys
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import DEADLINE, HANG, descendants, eventually, servers, sleepers, wait_until_hanging

import sandbox_runner
from sandbox_runner import PIPE, SandboxError, Session, SessionEndedError, run, spawn

PRELUDE = f"""\
import asyncio, os, signal, sys
from sandbox_runner import *
from sandbox_runner import aio
signal.signal(signal.SIGINT, signal.default_int_handler)
HANG = {HANG!r}
"""
Python = Callable[[str], subprocess.Popen[str]]


@pytest.fixture
def python() -> Iterator[Python]:
    """Starts a program in a process group of its own, as a shell would."""

    def start(source: str) -> subprocess.Popen[str]:
        argv = [sys.executable, "-Werror::ResourceWarning", "-c", PRELUDE + textwrap.dedent(source)]
        streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE}
        program = stack.enter_context(
            subprocess.Popen(argv, **streams, text=True, start_new_session=True)
        )
        stack.callback(program.kill)
        return program

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    "call",
    [
        "run(HANG)",
        "box.run(HANG)",
        "map([HANG])",
        "asyncio.run(aio.run(HANG))",
        "with box.spawn(HANG) as process: process.wait()",
    ],
)
def test_ctrl_c_kills_the_command_and_spares_the_session(python: Python, call: str) -> None:
    program = python(f"""
        box = Session()
        try:
            {call}
        except KeyboardInterrupt:
            print(box.run(["echo", "alive"], text=True).stdout, end="", flush=True)
        input()
    """)
    wait_until_hanging()
    os.killpg(program.pid, signal.SIGINT)
    assert (program.stdout.readline(), sleepers()) == ("alive\n", [])
    assert program.communicate("\n", DEADLINE) == ("", "")
    assert descendants() == {}


def test_interrupts_at_any_moment_leave_the_session_usable(python: Python) -> None:
    program = python("""
        import random
        random.seed(1)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with Session() as box:
            for _ in range(25):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.005))
                    for _ in range(20):
                        box.run(["cat"], input=bytes(300_000))
                    signal.setitimer(signal.ITIMER_REAL, 0)
                except KeyboardInterrupt:
                    pass
            print(box.run(["cat"], input="alive", text=True).stdout, len(box.info().commands))
    """)
    assert program.communicate(timeout=DEADLINE)[0] == "alive 0\n"


@pytest.mark.parametrize("start", ["spawn(HANG)", "Session().spawn(HANG)"])
@pytest.mark.parametrize("ending", ["sys.exit()", "os._exit(0)", "os.kill(os.getpid(), 9)"])
def test_commands_end_with_the_interpreter(python: Python, start: str, ending: str) -> None:
    program = python(f"process = {start}; input(); {ending}")
    wait_until_hanging()
    assert program.communicate("\n", DEADLINE) == ("", "")
    if ending == "sys.exit()":
        assert descendants() == {}
    eventually(lambda: descendants() == {})


def test_a_session_ends_when_nothing_refers_to_it() -> None:
    process = Session().spawn(["cat"], stdin=PIPE)
    gc.collect()
    assert process.communicate(b"alive")[0] == b"alive"
    del process

    def is_gone() -> bool:
        # The connection's thread may still be handing over the exit.
        gc.collect()
        return descendants() == {}

    eventually(is_gone)


def test_a_dead_server_fails_every_call_and_is_never_taken_for_an_end() -> None:
    with Session() as box, ThreadPoolExecutor() as pool:
        process = box.spawn(["cat"], stdin=PIPE)
        process.stderr.fileno()
        waiting = pool.submit(box.run, HANG)
        wait_until_hanging()
        os.kill(servers()[0], signal.SIGKILL)
        reads = (process.stdout.read, process.stderr.read, process.stderr.readline)
        for call in (waiting.result, *reads, process.wait, process.poll, box.listdir):
            with pytest.raises(SessionEndedError, match="serve was killed by signal 9"):
                call()
    eventually(lambda: descendants() == {})


def test_a_dead_shared_server_is_replaced() -> None:
    process = spawn(HANG)
    wait_until_hanging()
    os.kill(servers()[0], signal.SIGKILL)
    with pytest.raises(SandboxError):
        process.wait()
    assert run("true").returncode == 0


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "cannot start .*No such file"),
        ("exit 3", "has exited with 3"),
        ("echo hello; exec sleep 600", "cannot be understood"),
        (
            """echo '{"id":1,"error":{"message":"update it"}}'; cat >/dev/null""",
            "update it",
        ),
    ],
)
def test_a_binary_that_does_not_serve_is_named(
    script: str | None, words: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("SANDBOX_RUNNER_BINARY", "fake")
    if script:
        Path("fake").write_text(f"#!/bin/sh\nread request; {script}\n")
        Path("fake").chmod(0o755)
    for call in (Session, lambda: run("true")):
        with pytest.raises(SandboxError, match=words):
            call()


def test_output_that_the_server_has_cut_off_raises(monkeypatch: pytest.MonkeyPatch) -> None:
    source = """
        import json, sys
        def send(**message): print(json.dumps(message), flush=True)
        for request in map(json.loads, sys.stdin):
            send(id=request["id"], result={})
            if name := request["params"].get("process"):
                for stream in ("stdout", "stderr"):
                    end = {"process": name, "stream": stream, "aborted": stream == "stdout"}
                    send(method="process/end", params=end)
                ending = {"status": 0, "report": {"termination": "exited"}, "summary": []}
                send(method="process/exit", params={"process": name, **ending})
    """
    Path("fake").write_text(f"#!{sys.executable}{textwrap.dedent(source)}")
    Path("fake").chmod(0o755)
    monkeypatch.setenv("SANDBOX_RUNNER_BINARY", "fake")
    for read in (lambda: run("true"), lambda: spawn("true").communicate()):
        with pytest.raises(OSError, match="stdout was cut off"):
            read()
    assert run("true", stdout=sandbox_runner.DEVNULL).stderr == b""


def test_the_path_is_not_searched_for_the_binary(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", os.path.dirname(sandbox_runner.binary()))
    monkeypatch.delenv("SANDBOX_RUNNER_BINARY")
    with pytest.raises(SandboxError, match="set SANDBOX_RUNNER_BINARY"):
        run("true")


def test_a_command_cannot_replace_the_binary(monkeypatch: pytest.MonkeyPatch) -> None:
    os.mkdir("bin")
    monkeypatch.setenv("SANDBOX_RUNNER_BINARY", shutil.copy(sandbox_runner.binary(), "bin/runner"))
    Path("planted").write_text("#!/bin/sh\ntouch unconfined\n")
    Path("planted").chmod(0o755)
    assert run("cat planted >bin/runner", shell=True).returncode != 0
    run("mv planted bin/runner", shell=True, check=True)
    with Session() as box:
        assert box.run(["ls", "/proc/self/fd"]).stdout.split() == [b"0", b"1", b"2", b"3"]
    assert not os.path.exists("unconfined")


def test_a_daemon_that_has_closed_its_descriptors_can_run_commands(python: Python) -> None:
    program = python("""
        Session().close()
        os.close(0)
        os.closerange(3, 100)
        print(run(["cat"], input="alive", text=True).stdout)
    """)
    assert program.communicate(timeout=DEADLINE) == ("alive\n", "")


def test_importing_the_package_loads_nothing_until_it_is_used() -> None:
    source = "import sys, sandbox_runner as it; print('subprocess' in sys.modules, it.aio.PIPE)"
    assert subprocess.check_output([sys.executable, "-Sc", source]) == b"False -1\n"
    assert not hasattr(sandbox_runner, "Popen")


def test_a_replaced_name_survives_the_first_use_of_another() -> None:
    source = "import sandbox_runner as it; it.run = 'fake'; it.Session; print(it.run)"
    assert subprocess.check_output([sys.executable, "-Sc", source]) == b"fake\n"


def test_nothing_is_imported_once_a_command_could_have_planted_it() -> None:
    source = """if True:
        import sys, sandbox_runner as it
        with it.Session() as box:
            before = set(sys.modules)
            assert box.run(["touch", ".envrc"], stdout=None, text=True).notices
            try:
                it.run("true", via=["env"], denny="a")
            except TypeError:
                print(set(sys.modules) - before)
    """
    assert subprocess.check_output([sys.executable, "-Sc", source]) == b"set()\n"


def test_a_file_that_is_left_open_is_written_at_exit(python: Python) -> None:
    program = python("""
        box = Session()
        file = box.open("a", "w")
        file.write("kept")
    """)
    assert program.communicate(timeout=DEADLINE) == ("", "")
    assert Path("a").read_text() == "kept"


def test_functions_can_be_pickled_and_a_session_says_why_it_cannot(box: Session) -> None:
    for function in (run, sandbox_runner.map, sandbox_runner.explain):
        assert pickle.loads(pickle.dumps(function)) is function
    with pytest.raises(TypeError, match="one in each process"):
        pickle.dumps(box)


def test_threads_share_a_session_that_outlives_the_one_that_made_it() -> None:
    with ThreadPoolExecutor(1) as pool:
        box = pool.submit(Session).result()

    def work(number: int) -> tuple[str, str]:
        box.write_text(f"{number}", str(number))
        call = box.run if number % 4 else run
        return str(number), call(["cat", str(number)], text=True).stdout

    with box, ThreadPoolExecutor(8) as pool:
        assert all(sent == received for sent, received in pool.map(work, range(64)))


def test_a_forked_child_has_servers_of_its_own_and_spares_its_parents(python: Python) -> None:
    program = python("""
        box, process = Session(), spawn(["cat"], stdin=PIPE)
        if os.fork() == 0:
            for call in (lambda: box.run("true"), process.wait):
                try:
                    call()
                except SandboxError as error:
                    print("parent process" in str(error))
            process.kill()
            box.close()
            print(run(["echo", "child"]).stdout)
            sys.exit()
        os.wait()
        print(box.run(["echo", "parent"]).stdout, process.communicate(b"kept")[0])
    """)
    printed, errors = program.communicate(timeout=DEADLINE)
    assert printed == "True\nTrue\nb'child\\n'\nb'parent\\n' b'kept'\n", errors
    assert "Traceback" not in errors


def test_a_forked_child_does_not_keep_a_session_alive(python: Python) -> None:
    program = python("""
        box = Session()
        box.detach(HANG)
        input()
        if os.fork() == 0:
            input()
            os._exit(0)
        box.close()
        print("closed", flush=True)
        os.wait()
    """)
    wait_until_hanging()
    print(file=program.stdin, flush=True)
    assert (program.stdout.readline(), servers(), sleepers()) == ("closed\n", [], [])
    program.communicate("\n", DEADLINE)


def test_results_and_errors_cross_a_process_pool(python: Python) -> None:
    program = python("""
        import multiprocessing
        run("true")
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print([it.stdout for it in pool.map(run, [["echo", "a"], ["echo", "b"]])])
            try:
                pool.apply(run, ["no-such-program"])
            except SandboxError as error:
                print(error.kind)
    """)
    assert program.communicate(timeout=DEADLINE)[0] == "[b'a\\n', b'b\\n']\nnot_found\n"
