"""Keeps the limits that a model asks for within the policy's."""

from __future__ import annotations

import string
from dataclasses import dataclass
from typing import Literal, TypedDict

from sandbox_runner.types import Plan

_DEFAULT_TIMEOUT = 120.0
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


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
