"""The blocking forms of a session and a workspace."""

from __future__ import annotations

import atexit
import io
from collections.abc import Callable, Coroutine
from typing import IO, TYPE_CHECKING, Any, Literal, overload

from . import _blocking_io, _changes, _session
from ._blocking import Process
from ._calls import Text
from ._connection import OnNotice
from ._keywords import Arguments
from ._results import CompletedProcess
from ._waiting import block, blocking_method
from ._wire import AnyPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from .options import SessionOptions, SessionRunOptions, SessionSpawnOptions, ShellOptions

_BINARY_MODES: dict[str, Literal["rb", "wb", "ab"]] = {"r": "rb", "w": "wb", "a": "ab"}

# This runs before the handler that ends the servers, which the imports above have registered.
atexit.register(_blocking_io.close_written)


class _Changes:
    checkpoints = blocking_method(_changes.Changes.checkpoints)
    diff = blocking_method(_changes.Changes.diff)
    undo = blocking_method(_changes.Changes.undo)
    stages = blocking_method(_changes.Changes.stages)
    apply_stage = blocking_method(_changes.Changes.apply_stage)
    fork_stage = blocking_method(_changes.Changes.fork_stage)
    discard_stage = blocking_method(_changes.Changes.discard_stage)


class Workspace(_Changes):
    """The checkpoints and stages that runs have made in a directory."""

    def __init__(self, path: AnyPath = ".") -> None:
        self._aio = _changes.Workspace(path)
        self.path = self._aio.path


class Session(_Changes):
    """One sandbox whose commands share its `/tmp`, its loopback and its processes.

    It starts at once, and lasts until `close` or the end of its `with` block. The keywords are the
    policy flags, and the default preset is `agent`. Any thread can use it.
    """

    def __init__(self, **options: Unpack[SessionOptions]) -> None:
        self._aio = block(_session.Session.start(**options))

    @classmethod
    def connect(cls, name: str, *, on_notice: OnNotice | None = None) -> Session:
        """Joins a session of `sandbox-runner session start`. `close` leaves that running."""
        session = cls.__new__(cls)
        session._aio = block(_session.Session.connect(name, on_notice=on_notice))
        return session

    def __enter__(self) -> Session:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.close()

    @overload
    def run(
        self, args: Arguments, *, text: Literal[False] = False, **options: Unpack[SessionRunOptions]
    ) -> CompletedProcess[bytes]: ...
    @overload
    def run(
        self,
        args: Arguments,
        *,
        text: Literal[True] = True,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[SessionRunOptions],
    ) -> CompletedProcess[str]: ...
    @overload
    def run(
        self, args: Arguments, *, text: bool, **options: Unpack[SessionRunOptions]
    ) -> CompletedProcess[Any]: ...
    def run(self, args: Arguments, **options: Any) -> CompletedProcess[Any]:
        """Runs a command, with the keywords of `subprocess.run`. `env` adds to the session's."""
        return block(self._aio.run(args, **options))

    @overload
    def shell(
        self, script: str | bytes, *, text: Literal[False] = False, **options: Unpack[ShellOptions]
    ) -> CompletedProcess[bytes]: ...
    @overload
    def shell(
        self,
        script: str | bytes,
        *,
        text: Literal[True] = True,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[ShellOptions],
    ) -> CompletedProcess[str]: ...
    @overload
    def shell(
        self, script: str | bytes, *, text: bool, **options: Unpack[ShellOptions]
    ) -> CompletedProcess[Any]: ...
    def shell(self, script: str | bytes, **options: Any) -> CompletedProcess[Any]:
        """Runs a script in the session's shell, which keeps its directory and variables."""
        return block(self._aio.shell(script, **options))

    @overload
    def spawn(
        self,
        args: Arguments | None = None,
        *,
        text: Literal[False] = False,
        **options: Unpack[SessionSpawnOptions],
    ) -> Process[bytes]: ...
    @overload
    def spawn(
        self,
        args: Arguments | None = None,
        *,
        text: Literal[True] = True,
        encoding: str | None = None,
        errors: str | None = None,
        **options: Unpack[SessionSpawnOptions],
    ) -> Process[str]: ...
    @overload
    def spawn(
        self, args: Arguments | None = None, *, text: bool, **options: Unpack[SessionSpawnOptions]
    ) -> Process[Any]: ...
    def spawn(self, args: Arguments | None = None, **options: Any) -> Process[Any]:
        """Starts a command, or with no `args` the interactive shell.

        With `terminal=(rows, columns)` its `stdin` and `stdout` are the two ends of a PTY.
        """
        text = Text(options)
        return Process(block(self._aio.spawn(args, **options)), text)

    @overload
    def open(self, path: AnyPath, mode: Literal["rb", "wb", "ab"]) -> IO[bytes]: ...
    @overload
    def open(
        self,
        path: AnyPath,
        mode: Literal["r", "w", "a", "rt", "wt", "at"] = "r",
        *,
        encoding: str = "utf-8",
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[str]: ...
    def open(self, path: AnyPath, mode: str = "r", **text: Any) -> IO[Any]:
        """Opens a file of any size. A write is known to have arrived only once it is closed."""
        if mode[:1] not in _BINARY_MODES or mode[1:] not in ("", "t", "b"):
            raise ValueError(f"invalid mode {mode!r}; give r, w or a, and add b for bytes")
        if mode[1:] == "b" and text:
            raise ValueError(f"binary mode does not take {', '.join(text)}")
        text = {"encoding": "utf-8", **text}
        # Bad keywords must be refused before the file is emptied.
        io.TextIOWrapper(io.BytesIO(), **text)
        file = block(self._aio.open(path, _BINARY_MODES[mode[0]]))
        stream: Any = (_blocking_io.reader if mode[0] == "r" else _blocking_io.writer)(file, self)
        opened: IO[Any] = stream if mode[1:] == "b" else io.TextIOWrapper(stream, **text)
        if mode[0] != "r":
            _blocking_io.close_with(self, opened)
        return opened

    def close(self) -> list[str]:
        """Ends the session and its processes. Returns what the last checks have announced."""
        return self._end(self._aio.close)

    def stop(self) -> list[str]:
        """As `close`, but also ends a session that was joined with `connect`."""
        return self._end(self._aio.stop)

    def _end(self, how: Callable[[], Coroutine[Any, Any, list[str]]]) -> list[str]:
        try:
            _blocking_io.close_written(self)
        finally:
            notices = block(how())
        return notices

    detach = blocking_method(_session.Session.detach)
    logs = blocking_method(_session.Session.logs)
    kill = blocking_method(_session.Session.kill)
    allow = blocking_method(_session.Session.allow)
    info = blocking_method(_session.Session.info)
    checkpoint = blocking_method(_session.Session.checkpoint)

    read_bytes = blocking_method(_session.Session.read_bytes)
    read_text = blocking_method(_session.Session.read_text)
    write_bytes = blocking_method(_session.Session.write_bytes)
    write_text = blocking_method(_session.Session.write_text)
    stat = blocking_method(_session.Session.stat)
    exists = blocking_method(_session.Session.exists)
    is_file = blocking_method(_session.Session.is_file)
    is_dir = blocking_method(_session.Session.is_dir)
    scandir = blocking_method(_session.Session.scandir)
    listdir = blocking_method(_session.Session.listdir)
    mkdir = blocking_method(_session.Session.mkdir)
    rename = blocking_method(_session.Session.rename)
    unlink = blocking_method(_session.Session.unlink)
    rmdir = blocking_method(_session.Session.rmdir)
    rmtree = blocking_method(_session.Session.rmtree)
