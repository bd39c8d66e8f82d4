"""What the adapters share."""

import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from support import PACKAGE

import sandbox_runner
from sandbox_runner.adapters._limits import Limits
from sandbox_runner.adapters._notes import Notes, summarize


@pytest.mark.parametrize(
    ("module", "extra"),
    [
        ("deepagents", "deepagents"),
        ("inspect_ai", "inspect"),
        ("openai_agents", "openai-agents"),
        ("mcp", "mcp"),
    ],
)
def test_a_missing_framework_names_its_extra(module: str, extra: str) -> None:
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    assert extra in project["optional-dependencies"]
    # -S leaves out every installed package.
    command = [sys.executable, "-S", "-c", f"import sandbox_runner.adapters.{module}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr.endswith(f"pip install 'sandbox-runner[{extra}]'\n")


@pytest.mark.parametrize("seconds", [172800, 7200, 5400, 90, 0.25, 0.000_25, 0.000_000_25])
def test_the_policys_timeout_is_read_from_the_plan(workspace: Path, seconds: float) -> None:
    limits = Limits.of(sandbox_runner.explain(timeout=seconds).plan)
    assert limits.timeout == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("policy", "asked", "given"),
    [(None, None, 120), (None, 0, 0), (None, 900, 900), (600, None, 600), (60, 5, 5)]
    + [(60, asked, 60) for asked in (0, -1, 61, float("inf"), float("nan"))],
)
def test_a_models_timeout_stays_within_the_policys(
    policy: float | None, asked: float | None, given: float
) -> None:
    assert Limits(policy, caps_output=True).for_command(asked, 1) == {"timeout": given}


def test_probes_for_optional_files_are_not_mentioned(workspace: Path, hidden: Path) -> None:
    def lines(script: str) -> list[str]:
        done = sandbox_runner.run(script, shell=True, audit=True)
        assert done.summary
        return summarize(done.report, done.summary)

    (Path.home() / ".inputrc").touch()
    assert lines("cat ~/.inputrc") == []
    assert lines(f"test -e {hidden}; true") == []
    assert str(hidden) in lines(f"test -e {hidden}")[0]
    assert str(hidden) in lines(f"cat {hidden}; true")[0]


def test_the_operators_limit_is_mentioned_once(
    hidden: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    hidden.with_suffix(".toml").write_text("[limits]\ntimeout = '1m'\n")
    monkeypatch.setenv("SANDBOX_POLICY", str(hidden.with_suffix(".toml")))
    notes = Notes()
    with sandbox_runner.Session(on_notice=notes.on_notice) as session:
        told = [notes.after(session.run(["true"], timeout=0, text=True).stdout) for _ in range(2)]
    assert told == ["[sandbox] the operator's policy keeps limits.timeout at 1m\n", ""]
