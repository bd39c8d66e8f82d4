"""What the adapters share: their defaults, and how the sandbox's doings are told to a model."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import posixpath
import shutil
import string
import subprocess
import tempfile
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, cast

import sandbox_runner
from sandbox_runner import aio
from sandbox_runner.options import Options
from sandbox_runner.types import Plan, Report

MAX_FILE_SIZE = 256 << 20

_DEFAULT_TIMEOUT = 120.0
_MAX_NOTICES = 20
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WORKSPACE_PREFIX = "sandbox-runner-workspace-"
_DENIAL_ADVICE = (
    "The sandbox's policy refused this, and you cannot change the policy. "
    "Work within it, or tell the user what you need and which flag would allow it."
)

_logger = logging.getLogger("sandbox_runner")


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Makes the import of a framework that is missing or too old name the extra to install."""
    try:
        yield
    except ImportError as error:
        message = f"{error}; install the extra with: pip install 'sandbox-runner[{extra}]'"
        raise ImportError(message, name=error.name) from error


def session_options(options: Options) -> Options:
    """Turns the audit on by default, since a model takes a hidden file for a missing one."""
    # The options are used more than once, and a spent generator would drop its rules in silence.
    copy: Any = {name: list(it) if isinstance(it, Iterator) else it for name, it in options.items()}
    return cast(Options, {"audit": True, **copy})


class CommandLimits(TypedDict, total=False):
    """Keywords for one command of a session."""

    timeout: float
    max_output: int
    on_max_output: Literal["keep-tail"]


@dataclass(frozen=True)
class Limits:
    """The policy's limits. A command's own would replace them, so a model's are kept within."""

    timeout: float | None
    caps_output: bool

    @classmethod
    def of(cls, plan: Plan) -> Limits:
        seconds = None
        if timeout := plan.limits.timeout:
            # A plan writes a duration as a whole number and one unit.
            unit = timeout.lstrip(string.digits)
            seconds = int(timeout.removesuffix(unit)) * _SECONDS[unit]
        return cls(seconds, plan.limits.max_output is not None)

    def timeout_for(self, asked: float | None) -> float:
        """Returns the timeout of a model's command. Zero stands for none."""
        if asked is None:
            return self.timeout or _DEFAULT_TIMEOUT
        return asked if self.timeout is None or 0 < asked <= self.timeout else self.timeout

    def for_command(self, timeout: float | None, default_max_output: int) -> CommandLimits:
        timeout = self.timeout_for(timeout)
        if self.caps_output:
            return {"timeout": timeout}
        return {"timeout": timeout, "max_output": default_max_output, "on_max_output": "keep-tail"}


class Notes:
    """Collects what the runner says during a session, to add it to the next result of a tool."""

    def __init__(self) -> None:
        self._notices: deque[str] = deque(maxlen=_MAX_NOTICES)
        self._capped_limits: set[str] = set()

    def on_notice(self, notice: str) -> None:
        # An adapter's own default can exceed the operator's limit, and then does on each command.
        if notice.startswith("the operator's policy keeps limits."):
            if notice in self._capped_limits:
                return
            self._capped_limits.add(notice)
        # The user must see it too: it may say that a file was set aside for review.
        _logger.warning("%s", notice)
        self._notices.append(notice)

    def after(self, text: str, lines: list[str] | None = None) -> str:
        """Returns `text`, followed by `lines` and the notices since the last call."""
        lines = list(lines or ())
        with contextlib.suppress(IndexError):
            while True:
                lines.append(self._notices.popleft())
        if any(line.startswith(("denied ", "the policy does not let ")) for line in lines):
            lines.append(_DENIAL_ADVICE)
        if lines and text and not text.endswith("\n"):
            text += "\n"
        return text + "".join(f"[sandbox] {line}\n" for line in dict.fromkeys(lines))


def summarize(
    report: Report, summary: list[str], limits: Limits | None = None, *, has_failed: bool = False
) -> list[str]:
    """Returns the lines of a command's `summary` that a model should read."""
    # Programs look for many optional files, and a model would chase each one that is mentioned.
    has_failed |= report.exit_code != 0
    is_denied = any(has_failed or it.operation != "look" for it in report.denials if not it.routine)
    noise = ("routine probes ",) if is_denied else ("routine probes ", "denied ", "together: ")
    lines = [line for line in summary if not line.startswith(noise)]
    if report.termination == "timed_out" and limits is not None:
        longest = f", up to the policy's {limits.timeout:g} s" if limits.timeout else ""
        ending = lines.pop().partition(";")[0] if lines else "timed out"
        lines.append(f"{ending}; ask for a longer timeout{longest}, or run it in the background")
    return lines


def check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise OSError(errno.EFBIG, f"File is larger than {limit} bytes", path)


async def read_file(session: aio.Session, path: str, limit: int) -> bytes:
    """Reads a regular file of up to `limit` bytes. A larger one raises `EFBIG`."""
    info = await session.stat(path)
    if info.kind == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if info.kind != "file":
        # The read of a FIFO or a device may never end.
        raise OSError(errno.EINVAL, "Not a regular file", path)
    check_size(path, info.size, limit)
    async with await session.open(path, "rb") as file:
        data = await file.read(limit + 1)
    check_size(path, len(data), limit)
    return data


async def write_file(session: aio.Session, path: str, data: bytes) -> None:
    """Creates or replaces a file, and makes its directory if that is missing."""
    try:
        await session.write_bytes(path, data)
    except FileNotFoundError:
        await session.mkdir(posixpath.dirname(path) or ".", parents=True, exist_ok=True)
        await session.write_bytes(path, data)


def make_temporary_workspace() -> str:
    return os.path.realpath(tempfile.mkdtemp(prefix=_WORKSPACE_PREFIX))


def is_temporary_workspace(path: str) -> bool:
    parent, name = os.path.split(path)
    return parent == os.path.realpath(tempfile.gettempdir()) and name.startswith(_WORKSPACE_PREFIX)


def remove_temporary_workspace(path: str) -> None:
    """Removes it with its private home and its caches. Its session must have ended."""
    clean = [sandbox_runner.binary(), "state", "clean", f"--workspace={path}"]
    cleaned = subprocess.run(clean, capture_output=True, text=True, check=False)
    if cleaned.returncode != 0:
        _logger.warning("%s", cleaned.stderr.strip())
    try:
        # A command may have left directories that cannot be listed or changed.
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for directory in (os.path.join(parent, name) for name in names):
                if not os.path.islink(directory):
                    os.chmod(directory, 0o700)
        shutil.rmtree(path)
    except (OSError, RecursionError) as error:
        _logger.warning("cannot remove the temporary workspace %s: %s", path, error)
