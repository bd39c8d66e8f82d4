"""Tells a model what the sandbox has denied or announced."""

from __future__ import annotations

import contextlib
import logging
from collections import deque

from sandbox_runner.adapters._limits import Limits
from sandbox_runner.types import Report

_MAX_NOTICES = 20
_DENIAL_ADVICE = (
    "The sandbox's policy refused this, and you cannot change the policy. "
    "Work within it, or tell the user what you need and which flag would allow it."
)

_logger = logging.getLogger("sandbox_runner")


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
