"""Imports an adapter's framework, and gives its session the default options."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, cast

from sandbox_runner.options import Options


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
