"""One command, from its start to its exit."""

from __future__ import annotations

import functools
import os
import time
from subprocess import DEVNULL, PIPE, STDOUT
from typing import Any

from . import _redirect
from ._connection import Connection, OnNotice, announce
from ._errors import SandboxError, exception, failure
from ._keywords import signal_name
from ._redirect import Redirection
from ._results import returncode
from ._streams import StreamReader, StreamWriter
from ._waiting import Monitor
from ._wire import Json, decode_bytes
from .types import Denial, Report

# After Ctrl-C a command has this long to end by itself, as in `subprocess`.
_INTERRUPT_GRACE = 0.25
# A caller that gives up waits no longer than this, in case the sandbox's set-up is stuck.
_KILL_TIMEOUT = 10.0


class Process:
    """A running command, with the methods of `asyncio.subprocess.Process`.

    Attributes:
        stdin, stdout, stderr: Each stream that is `PIPE`, or else `None`.
        command_id: In a session, its id for `logs` and `kill`.
        denials, notices: What it has been denied so far, and what the sandbox has announced.
    """

    def __init__(
        self,
        args: Any,
        connection: Connection,
        start: Json,
        group: Group,
        *,
        stdin: Redirection = DEVNULL,
        stdout: Redirection = PIPE,
        stderr: Redirection = PIPE,
        on_notice: OnNotice | None = None,
    ) -> None:
        """Sends `process/start`. Use `spawn` to make one."""
        fds = [_redirect.descriptor(it, own) for own, it in enumerate([stdin, stdout, stderr])]
        for fd in fds:
            if fd >= 0:
                os.fstat(fd)
        if min(fds) < DEVNULL or STDOUT in fds[:2]:
            raise ValueError("a stream must be PIPE, DEVNULL or a file; only stderr can be STDOUT")
        self.args = args
        self.command_id: int | None = None
        self.denials: list[Denial] = []
        self.notices: list[str] = []
        self._connection, self._monitor = connection, group.monitor
        self._on_notice = on_notice or connection.on_notice
        self._name = connection.new_name()
        self._subject = {"process": self._name}
        self._has_started = self._is_killing = False
        self._ending: Json | None = None
        self._error: Json | None = None
        self._copies: list[object] = []
        self._copy_error: Exception | None = None
        # A session that is no longer referred to is closed.
        self._owner: object = None
        self._session: str | None = start.get("session")

        self._input = StreamWriter(connection, "process/write", self._subject, self._input_failed)
        self._outputs = {
            name: StreamReader(connection, {**self._subject, "stream": name}, self._monitor)
            for name in ("stdout", "stderr")
        }
        self.stdin = self._input if fds[0] == PIPE else None
        self.stdout = self._outputs["stdout"] if fds[1] == PIPE else None
        self.stderr = self._outputs["stderr"] if fds[2] == PIPE else None
        for stream, fd in zip(self._outputs.values(), fds[1:], strict=True):
            stream._is_discarded = fd == DEVNULL

        start = {**self._subject, **start}
        if fds[0] != DEVNULL:
            start["open_stdin"] = True
        if fds[2] == STDOUT:
            start["merge_stderr"] = True
        group.processes.append(self)
        connection.listen(self._name, self._receive)
        connection.send("process/start", start, self._started)
        self._start_copies(fds)

    @property
    def returncode(self) -> int | None:
        """Its exit code, `-N` after signal N, 124 after a timeout, or `None` while it runs."""
        return returncode(self._ending) if self._ending and not self._copies else None

    @property
    def status(self) -> int | None:
        """What `sandbox-runner` would exit with, or `None` while it runs."""
        return self._ending["status"] if self._ending else None

    @property
    def report(self) -> Report | None:
        """The report, or `None` while it runs."""
        return Report(self._ending["report"]) if self._ending else None

    @property
    def summary(self) -> list[str]:
        """Once it has ended, lines about denials and limits, with the way out."""
        return self._ending["summary"] if self._ending else []

    async def wait(self) -> int:
        """Waits for the end, which a command whose output is not being read may never reach."""
        await self._monitor.until(self._is_over)
        return returncode(self._outcome())

    async def communicate(self, input: bytes | None = None) -> tuple[Any, Any]:
        """Sends `input`, closes the input, waits, and returns the unread stdout and stderr."""
        self._feed(input)
        await self._collect()
        return self._unread()

    def send_signal(self, signal: int | str) -> None:
        """Sends a signal, unless the command has ended. `SIGKILL` kills its whole process tree."""
        name = signal_name(signal)
        if not self._ending:
            self._connection.notify("process/signal", {**self._subject, "signal": name})

    def terminate(self) -> None:
        """Sends `SIGTERM`."""
        self.send_signal("SIGTERM")

    def kill(self) -> None:
        """Kills the whole process tree."""
        self.send_signal("SIGKILL")

    async def resize(self, rows: int, columns: int) -> None:
        """Sets the size of its terminal, unless it has ended."""
        params = {**self._subject, "terminal": {"rows": rows, "columns": columns}}
        try:
            await self._connection.request("process/resize", params).result()
        except SandboxError as error:
            if error.kind != "unknown_name":
                raise

    async def __aenter__(self) -> Process:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Closes the pipes and waits, as `Popen` does. After an exception, kills the command."""
        if error is not None:
            return await Group(self).abort(error)
        async with Group(self):
            for stream in (self.stdin, self.stdout, self.stderr):
                if stream:
                    stream.close()
            await self.wait()

    def __repr__(self) -> str:
        return f"<Process returncode={self.returncode} args={self.args!r}>"

    async def _wait_for_start(self) -> Process:
        await self._monitor.until(lambda: self._has_started or self._error)
        if not self._has_started:
            self._outcome()
        return self

    def _kill_with_leftovers(self) -> None:
        """Kills it and, in a session, what it has left in the background if it has just ended."""
        self.kill()
        if self._session is not None and self._has_started:
            self._is_killing = True
            params = {"session": self._session, "command_id": self.command_id, "signal": "SIGKILL"}
            self._connection.send("session/kill", params, self._killed)

    def _killed(self, _response: Json) -> None:
        self._is_killing = False
        self._monitor.notify()

    def _feed(self, data: bytes | None) -> None:
        if data and not self.stdin:
            raise ValueError("there is no pipe for this input; start the command with stdin=PIPE")
        if self.stdin:
            if data:
                self.stdin.write(data)
            self.stdin.close()

    def _set_unbounded(self, is_unbounded: bool) -> None:
        for stream in (self.stdout, self.stderr):
            if stream:
                stream._set_unbounded(is_unbounded)

    async def _collect(self, timeout: float | None = None) -> bool:
        """Waits for the end, and meanwhile accepts all output. Returns false at the timeout."""
        self._set_unbounded(True)
        try:
            return await self._monitor.until(self._is_over, timeout) and bool(self._outcome())
        finally:
            self._set_unbounded(False)

    def _unread(self) -> tuple[bytes | None, bytes | None]:
        stdout, stderr = (it._take_all() if it else None for it in (self.stdout, self.stderr))
        return stdout, stderr

    def _is_gone(self) -> bool:
        return bool(self._error or self._ending) and not self._is_killing

    def _is_over(self) -> bool:
        """Whether it is gone, and its output has been copied to where it was redirected."""
        return bool(self._error or (self._ending and not self._copies))

    def _outcome(self) -> Json:
        """Returns the `process/exit` of a command that is over, or raises what came instead."""
        if self._error:
            raise exception(self._error)
        if self._copy_error:
            raise self._copy_error
        assert self._ending
        return self._ending

    def _start_copies(self, fds: list[int]) -> None:
        if fds[0] >= 0:
            copy = functools.partial(
                _redirect.copy_input, stream=self._input, has_ended=self._is_over
            )
            _redirect.in_thread(copy, fds[0], functools.partial(self._copied, None))
        for stream, fd in zip(self._outputs.values(), fds[1:], strict=True):
            if fd >= 0:
                self._copies.append(stream)
                copy = functools.partial(_redirect.copy_output, stream)
                _redirect.in_thread(copy, fd, functools.partial(self._copied, stream))

    def _copied(self, stream: StreamReader | None, error: Exception | None) -> None:
        # The command must not take a failure for the end of its input, or block on its output.
        if error:
            self._copy_error = self._copy_error or error
            self.kill()
        if stream:
            self._copies.remove(stream)
        self._monitor.notify()

    def _input_failed(self, error: Json) -> None:
        problem = exception(error)
        if not isinstance(problem, BrokenPipeError) and not self._ending:
            self._copied(None, problem)

    def _started(self, response: Json) -> None:
        if "error" in response:
            return self._receive("lost", response["error"])
        self.command_id = response["result"].get("command_id")
        self._has_started = True
        self._monitor.notify()

    def _receive(self, method: str, params: Json) -> None:
        if method == "process/output":
            self._outputs[params["stream"]]._receive(decode_bytes(params["data"]))
        elif method == "process/end":
            self._outputs[params["stream"]]._end(params["aborted"])
        elif method == "denial":
            self.denials.append(Denial(params["denial"]))
        elif method == "notice":
            self.notices.append(params["message"])
            announce(params["message"], self._on_notice)
        elif method == "process/exit":
            self._end(params)
        elif method == "lost":
            self._lose(params)
        self._monitor.notify()

    def _end(self, ending: Json) -> None:
        report = ending["report"]
        if report["termination"] == "not_started":
            cause = report["error"]
            return self._lose(failure(cause["code"], cause["message"], report=report))
        self._connection.forget(self._name)
        self._ending = ending

    def _lose(self, error: Json) -> None:
        self._connection.forget(self._name)
        self._error = error
        for stream in self._outputs.values():
            stream._error = error


class Group:
    """The commands of one call, which are killed if an exception leaves the block."""

    def __init__(self, *processes: Process) -> None:
        self.processes = list(processes)
        self.monitor = Monitor()

    async def __aenter__(self) -> Group:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is not None:
            await self.abort(error)

    async def abort(self, cause: BaseException) -> None:
        try:
            if isinstance(cause, KeyboardInterrupt):
                for process in self.processes:
                    process.send_signal("SIGINT")
                await self._wait(_INTERRUPT_GRACE)
        finally:
            for process in self.processes:
                process._kill_with_leftovers()
        # A coroutine that is being closed may not wait.
        if not isinstance(cause, GeneratorExit):
            await self._wait(_KILL_TIMEOUT)

    async def _wait(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for process in self.processes:
            await process._monitor.until(process._is_gone, deadline - time.monotonic())
