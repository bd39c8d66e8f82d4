"""Whole runs of a `SandboxAgent` with a scripted model, and the session interface."""

import io
import json
import os
import signal
import socket
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from agents import RunConfig, Runner, RunResult, RunState, function_tool
from agents.items import ToolCallOutputItem
from agents.sandbox import Manifest, SandboxAgent, SandboxPathGrant, SandboxRunConfig, User, errors
from agents.sandbox.entries import File, LocalDir
from agents.sandbox.manifest import Environment
from agents.sandbox.snapshot import LocalSnapshot
from agents.testing import ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseCustomToolCall
from support import servers

from sandbox_runner.adapters.openai_agents import SandboxRunnerClient

pytestmark = pytest.mark.anyio

Call = tuple[str, Any]


def shell(command: str, **arguments: object) -> Call:
    return "exec_command", {"cmd": command, "yield_time_ms": 30_000, **arguments}


def patch(body: str) -> Call:
    return "apply_patch", f"*** Begin Patch\n{body}\n*** End Patch\n"


def script(*calls: Call) -> ScriptedModel:
    steps = [
        [
            ResponseCustomToolCall(
                type="custom_tool_call", name=name, input=args, call_id=f"c{index}"
            )
        ]
        if name == "apply_patch"
        else [function_call(name, args, call_id=f"c{index}")]
        for index, (name, args) in enumerate(calls)
    ]
    return ScriptedModel([*steps, [assistant_message("done")]])


def told(result: RunResult) -> list[str]:
    assert result.final_output == "done"
    return [str(it.output) for it in result.new_items if isinstance(it, ToolCallOutputItem)]


def config(**options: Any) -> RunConfig:
    return RunConfig(sandbox=SandboxRunConfig(client=SandboxRunnerClient(**options)))


async def turn(run_config: RunConfig, *calls: Call, manifest: Manifest | None = None) -> list[str]:
    agent = SandboxAgent(name="agent", model=script(*calls), default_manifest=manifest)
    return told(await Runner.run(agent, "Go.", run_config=run_config))


def temporary_workspaces() -> list[Path]:
    return list(Path(tempfile.gettempdir()).glob("sandbox-runner-workspace-*"))


def test_the_example(workspace: Path, example: Callable[[str, str], str]) -> None:
    (workspace / "app").mkdir()
    exec(example("OpenAI Agents SDK", "python"), {"model": script(shell("echo fixed > result"))})
    assert (workspace / "app/result").read_text() == "fixed\n"


async def test_the_shell_and_patches_work_in_the_workspace(workspace: Path) -> None:
    *_, ran = await turn(
        config(workspace="."),
        patch("*** Add File: src/a.sh\n+echo old"),
        patch("*** Update File: src/a.sh\n*** Move to: src/b.sh\n@@\n-echo old\n+echo new; exit 3"),
        shell("sh b.sh", workdir="src"),
    )
    assert "Process exited with code 3" in ran and ran.endswith("Output:\nnew\n")
    assert [it.name for it in workspace.rglob("*")] == ["src", "b.sh"]


async def test_a_manifest_fills_a_temporary_workspace(workspace: Path, hidden: Path) -> None:
    (workspace / "tools").mkdir()
    (workspace / "tools/greet").write_text('#!/bin/sh\necho "$GREETING"')
    (workspace / "tools/greet").chmod(0o755)
    manifest = Manifest(
        entries={"in/a.txt": File(content=b"given\n"), "bin": LocalDir(src=Path("tools"))},
        environment=Environment(value={"GREETING": "hello"}),
        extra_path_grants=(SandboxPathGrant(path=str(hidden), read_only=True),),
    )
    ran, denied = await turn(
        config(),
        shell(f"cat in/a.txt {hidden}; bin/greet"),
        shell(f": > {hidden}"),
        manifest=manifest,
    )
    assert ran.endswith("Output:\ngiven\nprivate words\nhello\n")
    assert f"--write {hidden} would allow it" in denied
    assert temporary_workspaces() == []


async def test_a_denial_is_explained(workspace: Path, hidden: Path) -> None:
    (workspace / "locked").write_text("a\n")
    read, patched = await turn(
        config(workspace=".", deny_write="locked"),
        shell(f"cat {hidden}"),
        patch("*** Update File: locked\n@@\n-a\n+b"),
    )
    assert f"--read {hidden} would allow it" in read and "private words" not in read
    assert "the policy does not let" in patched and "tell the user" in patched
    assert (workspace / "locked").read_text() == "a\n"


async def test_a_command_goes_on_between_calls(workspace: Path) -> None:
    started, answered, _, refused = await turn(
        config(workspace="."),
        shell('test -t 0 && read -r name && echo "hi $name"', tty=True, yield_time_ms=0),
        ("write_stdin", {"session_id": 1000, "chars": "é\n", "yield_time_ms": 30_000}),
        shell("sleep 600", yield_time_ms=0),
        ("write_stdin", {"session_id": 1001, "chars": "x"}),
    )
    assert "Process running with session ID 1000" in started
    assert "Process exited with code 0" in answered and "hi é" in answered
    assert "tty=true" in refused


async def test_limits_hold_and_are_explained(workspace: Path) -> None:
    (slept,) = await turn(config(workspace=".", timeout=3), shell("sleep 600"))
    assert "code 124" in slept and "timed out after 3s" in slept
    (flooded,) = await turn(config(workspace="."), shell("seq 500000"))
    assert len(flooded) < 1.1e6 and "500000\n[sandbox] the start of this output" in flooded


@pytest.mark.parametrize("is_temporary", [True, False])
async def test_a_run_resumes_after_an_approval(workspace: Path, is_temporary: bool) -> None:
    @function_tool(needs_approval=True)
    def deploy() -> str:
        return "deployed"

    first = shell("git init -q; pwd > where; echo changed > a; ln -s /usr/bin/cat tool")
    model = script(first, ("deploy", {}), shell('test "$(cat where)" = "$PWD" && ./tool a *.mine'))
    manifest = Manifest(entries={"a": File(content=b"given\n")})
    agent = SandboxAgent(name="agent", model=model, tools=[deploy], default_manifest=manifest)
    options = {} if is_temporary else {"workspace": "."}
    paused = await Runner.run(agent, "Go.", run_config=config(**options))
    assert temporary_workspaces() == []
    (workspace / "b.mine").write_text("the user's edit\n")

    state = await RunState.from_json(agent, json.loads(json.dumps(paused.to_state().to_json())))
    state.approve(state.get_interruptions()[0])
    output = told(await Runner.run(agent, state, run_config=config(**options)))[-1]
    assert "Output:\nchanged\n" in output
    assert ("the user's edit" in output) != is_temporary
    assert (workspace / "b.mine").exists() and temporary_workspaces() == []


async def test_the_session_interface(workspace: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = SandboxRunnerClient(publish=port)
    async with await client.create() as session:
        await session.write(Path("d/a"), io.BytesIO(b"\xff"))
        assert (await session.read(Path("d/a"))).read() == b"\xff"
        assert [Path(it.path).name for it in await session.ls("d")] == ["a"]
        done = await session.exec("echo out; echo err >&2; exit 3")
        assert (done.stdout, done.stderr, done.exit_code) == (b"out\n", b"err\n", 3)
        assert (await session.exec("no-such-program", shell=False)).exit_code == 127
        assert (await session.resolve_exposed_port(port)).port == port
        with pytest.raises(errors.ExecTimeoutError):
            await session.exec("sleep 600", timeout=0.1)
        with pytest.raises(errors.WorkspaceReadNotFoundError):
            await session.read(Path("missing"))
        with pytest.raises(ValueError, match="run as the caller"):
            await session.exec("true", user="daemon")
    assert not await session.running()
    await client.delete(session)
    assert temporary_workspaces() == []


async def test_a_dead_server_is_not_a_failed_command() -> None:
    session = await SandboxRunnerClient(workspace=".").create()
    await session.start()
    for pid in servers():
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(errors.ExecTransportError):
        await session.exec("true")
    await session.shutdown()


async def test_what_cannot_be_honoured_is_refused(workspace: Path) -> None:
    client = SandboxRunnerClient(workspace=".")
    with pytest.raises(ValueError, match="run as the caller"):
        await client.create(manifest=Manifest(users=[User(name="daemon")]))
    with pytest.raises(ValueError, match="would replace all of the workspace"):
        await client.create(snapshot=LocalSnapshot(id="a", base_path=workspace))
    with pytest.raises(ValueError, match="that session worked in"):
        await SandboxRunnerClient(workspace="other").resume((await client.create()).state)
