"""Whole evaluations with a scripted model, and what `self_check` leaves out."""

import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any

import inspect_ai
import pytest
import tomllib
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalLog, read_eval_log
from inspect_ai.model import ChatMessageTool, Model, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash, python, text_editor
from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentSpec,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    override_sandbox_output_limit,
)
from support import PACKAGE

import sandbox_runner
from sandbox_runner.adapters.inspect_ai import SandboxRunnerConfig, SandboxRunnerEnvironment

pytestmark = pytest.mark.anyio


def script(*calls: tuple[str, dict[str, Any]], answer: str = "done") -> Model:
    outputs = [ModelOutput.for_tool_call("mockllm", name, args) for name, args in calls]
    outputs.append(ModelOutput.from_content("mockllm", answer))
    for output in outputs:
        # Otherwise Inspect downloads a tokenizer to count the tokens.
        output.usage = ModelUsage()
    return get_model("mockllm/model", custom_outputs=outputs, memoize=False)


def evaluate(model: Model, config: SandboxRunnerConfig | str | None, **sample: Any) -> EvalLog:
    task = inspect_ai.Task(
        dataset=[Sample("Go.", **sample)],
        solver=[use_tools(bash(), python(), text_editor()), generate()],
        sandbox=SandboxEnvironmentSpec("sandbox-runner", config),
    )
    (log,) = inspect_ai.eval(task, model=model, ctl_server=False)
    return log


def told(log: EvalLog) -> list[str]:
    assert log.status == "success", log.error
    assert log.samples
    return [it.text for it in log.samples[0].messages if isinstance(it, ChatMessageTool)]


def assert_nothing_is_left() -> None:
    assert list(Path(tempfile.gettempdir()).glob("sandbox-runner-workspace-*")) == []
    state = subprocess.check_output([sandbox_runner.binary(), "state", "--json"], text=True)
    assert "/homes/" not in state


@pytest.fixture
async def environment() -> AsyncIterator[SandboxEnvironment]:
    environments = await SandboxRunnerEnvironment.sample_init("task", None, {})
    yield environments["default"]
    await SandboxRunnerEnvironment.sample_cleanup("task", None, environments, False)


def test_the_example(workspace: Path, example: Callable[[str, str], str]) -> None:
    names: dict[str, Any] = {"model": script(("bash", {"command": "wc -l < data.txt"}), answer="3")}
    exec(example("Inspect AI", "python"), names)
    assert told(names["logs"][0]) == ["3\n"]


def test_the_built_in_tools_work_on_the_samples_files(workspace: Path, hidden: Path) -> None:
    model = script(
        ("text_editor", {"command": "create", "path": "/tmp/b.txt", "file_text": "edited"}),
        ("python", {"code": "print(open('in/a.txt').read(), open('/tmp/b.txt').read())"}),
        ("bash", {"command": "cat .env made; touch ~/x; mkdir -p a/b; ln -s ~ a; chmod 0 a/b a"}),
        ("bash", {"command": f"cat {hidden}"}),
    )
    files = {"in/a.txt": "given", ".env": "A=1\n"}
    _, printed, listed, denied = told(evaluate(model, None, files=files, setup="echo set > made"))
    assert (printed, listed) == ("given edited\n", "A=1\nset\n")
    assert f"--read {hidden} would allow it" in denied and "private words" not in denied
    assert_nothing_is_left()


def test_a_policy_comes_from_a_file_or_from_flags(workspace: Path, hidden: Path) -> None:
    (workspace / "policy.toml").write_text(f"[filesystem]\nread = ['{hidden}']\n")
    for config in ("policy.toml", SandboxRunnerConfig(flags=("--read", str(hidden)))):
        log = evaluate(script(("bash", {"command": f"cat {hidden}"})), config)
        assert told(log) == ["private words\n"]
    assert read_eval_log(log.location).eval.sandbox.config == config


async def test_a_bad_policy_is_refused_and_leaves_nothing() -> None:
    config = SandboxRunnerConfig(flags=("--memroy=1G",))
    with pytest.raises(sandbox_runner.SandboxError, match="--memroy"):
        await SandboxRunnerEnvironment.sample_init("task", config, {})
    assert_nothing_is_left()


def test_inspect_finds_it_by_the_entry_point(workspace: Path) -> None:
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["inspect_ai"].items()
    installed = workspace / "sandbox_runner-0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: sandbox-runner\nVersion: 0\n")
    (installed / "entry_points.txt").write_text(f"[inspect_ai]\n{name} = {module}\n")
    find = "from inspect_ai.util._sandbox.registry import *; registry_find_sandboxenv(input())"
    subprocess.run([sys.executable, "-c", find], input=b"sandbox-runner", check=True)


async def test_another_user_is_refused(environment: SandboxEnvironment) -> None:
    other, own = str(os.geteuid() + 1), str(os.geteuid())
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.exec(["touch", "a"], user=other)
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.write_file("a", "", user="daemon")
    assert (await environment.exec(["ls"], user=own)).stdout == ""
    await environment.write_file("a", "", user=own)
    with pytest.raises(SandboxUserUnsupportedError):
        await environment.read_file("a", user=other)


async def test_failures_have_the_types_that_inspect_expects(
    environment: SandboxEnvironment, hidden: Path
) -> None:
    assert (await environment.exec(["no-such-program"])).returncode == 127
    assert "no-such-dir" in (await environment.exec(["true"], cwd="no-such-dir")).stderr
    with pytest.raises(FileNotFoundError, match=f"--read {hidden} would allow it"):
        await environment.read_file(str(hidden))
    session = environment.as_type(SandboxRunnerEnvironment).session
    await session.allow(read=hidden)
    with pytest.raises(PermissionError, match=f"--write {hidden} would allow it"):
        await environment.write_file(str(hidden), "")
    with override_sandbox_output_limit(100):
        assert len((await environment.exec(["head", "-c100", "/dev/zero"])).stdout) == 100
        for size in (101, 1 << 20):
            with pytest.raises(OutputLimitExceededError):
                await environment.exec(["head", f"-c{size}", "/dev/zero"])
    session._connected()[0]._server.kill()
    with pytest.raises(SandboxUnavailableError):
        await environment.exec(["true"])
    await session.close()
    with pytest.raises(SandboxUnavailableError):
        await environment.exec(["true"])
    with pytest.raises(SandboxUnavailableError):
        await environment.read_file("a")
