"""The tools. Their docstrings are the descriptions that a model reads."""

import asyncio
import functools
import inspect
import subprocess
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from sandbox_runner import ConflictError, SandboxError, SessionEndedError, aio
from sandbox_runner.adapters import _files
from sandbox_runner.adapters._limits import Limits
from sandbox_runner.adapters._notes import Notes, summarize
from sandbox_runner.adapters.mcp._history import History
from sandbox_runner.types import Change, Counts

_MAX_RESULT_SIZE = 64 << 10
_MAX_TEXT_FILE_SIZE = 16 << 20
_MAX_TIMEOUT = 24 * 3600

_Path = Annotated[
    str, Field(min_length=1, description="Absolute, or relative to where the shell started")
]
_Tool = Callable[..., Awaitable[str]]


class Tools:
    def __init__(
        self, session: aio.Session, notes: Notes, limits: Limits, history: History
    ) -> None:
        self._session, self._notes, self._limits, self._history = session, notes, limits, history

    def add_to(self, server: MCPServer[Any]) -> None:
        reading: list[_Tool] = [self.read_file, self.list_directory]
        changing: list[_Tool] = [self.shell, self.write_file, self.edit_file]
        reading += [self.diff] if self._history.can_diff else []
        changing += [self.undo] if self._history.can_undo else []
        for tool in changing + reading:
            server.add_tool(
                self._with_notes(tool),
                description=inspect.getdoc(tool),
                annotations=ToolAnnotations(read_only_hint=tool in reading),
                structured_output=False,
            )

    def _with_notes(self, tool: _Tool) -> _Tool:
        """Adds the sandbox's notices to a tool's result, and makes its failure a sentence."""

        @functools.wraps(tool)
        async def call(**arguments: object) -> str:
            # The SDK cancels each await of a cancelled call. A task of its own is cancelled once,
            # and so can wait for its command's end and record the checkpoint.
            task = asyncio.ensure_future(tool(**arguments))
            try:
                return self._notes.after(await asyncio.shield(task))
            except asyncio.CancelledError:
                task.cancel()
                raise
            except SessionEndedError as error:
                # A new session would read the policy files again, after commands have run.
                message = f"{error}. Ask the user to restart this MCP server."
            except ConflictError as error:
                message = f"{error}\nYou cannot force this. Change the files back by editing them."
            except (OSError, SandboxError, ValueError) as error:
                message = str(error)
            raise ToolError(self._notes.after(message))

        return call

    async def shell(
        self,
        command: Annotated[str, Field(description="A bash script")],
        timeout: Annotated[
            float | None, Field(gt=0, le=_MAX_TIMEOUT, description="In seconds")
        ] = None,
    ) -> str:
        """Runs a script in the sandbox, and returns its output and exit status.

        The directory, variables and functions are kept for the next call. Standard input is empty.
        Start a server in the background, as in `npm start > /tmp/server.log 2>&1 &`.
        """
        limits = self._limits.for_command(timeout, _MAX_RESULT_SIZE)
        async with self._history.command() as checkpoints:
            process = await self._session.spawn(
                command, shell=True, stderr=subprocess.STDOUT, **limits
            )
            try:
                async with process:
                    data, _ = await process.communicate()
            finally:
                if process.report and process.report.checkpoint:
                    checkpoints.append(process.report.checkpoint)
        assert process.report is not None
        output = _shorten(data.decode(errors="replace"))
        output += "" if output[-1:] in ("", "\n") else "\n"
        lines = summarize(process.report, process.summary, self._limits)
        return self._notes.after(f"{output}[exit status {process.status}]", lines)

    async def read_file(
        self,
        path: _Path,
        offset: Annotated[int, Field(ge=1, description="The first line to read, from 1")] = 1,
        limit: Annotated[int, Field(ge=1, description="The most lines to read")] = 2000,
    ) -> str:
        """Returns lines of a text file."""
        data = await _files.read_file(self._session, path, _MAX_TEXT_FILE_SIZE)
        if b"\0" in data:
            raise ValueError(f"{path} is binary or UTF-16; inspect or convert it in the shell")
        lines = data.splitlines(keepends=True)
        if not lines:
            return "[the file is empty, or the policy masks it]"
        if offset > len(lines):
            raise ValueError(f"offset is {offset}, and {path} has {len(lines)} lines")
        page = b"".join(lines[offset - 1 : offset - 1 + limit])
        if len(page) > _MAX_RESULT_SIZE:
            page = page[: page.rfind(b"\n", 0, _MAX_RESULT_SIZE) + 1]
        if not page:
            raise ValueError(f"line {offset} is too long; read parts of it in the shell")
        end = offset + len(page.splitlines())
        more = (
            f"[{len(lines)} lines in all; read on with offset={end}]" if end <= len(lines) else ""
        )
        return page.decode("utf-8-sig", errors="replace") + more

    async def write_file(self, path: _Path, content: str) -> str:
        """Creates or replaces a text file, and makes its directory if that is missing."""
        data = content.encode()
        async with self._history.file_calls():
            await _files.write_file(self._session, path, data)
        return f"Wrote {len(data)} bytes to {path}."

    async def edit_file(
        self,
        path: _Path,
        old_text: Annotated[str, Field(min_length=1)],
        new_text: str,
        replace_all: bool = False,
    ) -> str:
        """Replaces old_text in a file. It must occur exactly once, unless you set replace_all."""
        old, new = old_text.encode(), new_text.encode()
        async with self._history.file_calls():
            data = await _files.read_file(self._session, path, _MAX_TEXT_FILE_SIZE)
            if 0 < data.count(b"\r\n") == data.count(b"\n"):
                # Models write bare newlines, also for a file that has none.
                old, new = (it.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for it in (old, new))
            count = data.count(old)
            if count == 0:
                raise ValueError(f"old_text is not in {path}; read the file again")
            if count > 1 and not replace_all:
                raise ValueError(f"old_text occurs {count} times; add context, or set replace_all")
            _files.check_size(path, len(data) + count * (len(new) - len(old)), _MAX_TEXT_FILE_SIZE)
            await self._session.write_bytes(path, data.replace(old, new))
        return f"Replaced {count} in {path}."

    async def list_directory(self, path: _Path = ".") -> str:
        """Lists a directory. The name of a directory ends in a slash."""
        entries = await self._session.scandir(path)
        names = (it.name + "/" * (it.kind == "directory") for it in entries)
        return _shorten("".join(f"{name}\n" for name in sorted(names))) or "[empty]"

    async def diff(
        self, names_only: Annotated[bool, Field(description="List paths, with no patch")] = False
    ) -> str:
        """Shows all that has changed in the workspace since you began, ignored files included."""
        try:
            diff = await self._history.diff(patch=not names_only)
        except SandboxError as error:
            if error.kind != "limit":
                raise
            raise ValueError("the patch is too large; ask for names_only") from error
        if diff is None:
            return "No changes."
        text = diff.patch.decode(errors="replace") if diff.patch else _list_changes(diff.changes)
        return _shorten(text) + _count_git(diff.git) or "No changes."

    async def undo(self) -> str:
        """Takes back your latest call that changed the workspace. Repeat it to go further back.

        It restores nothing outside the workspace, and skips node_modules and virtual environments.
        """
        steps = await self._history.undo()
        text = "".join(_list_changes(it.changes) + _count_git(it.git) for it in steps)
        return _shorten(f"Undone. To do that, it:\n{text}")


def _list_changes(changes: Sequence[Change]) -> str:
    return "".join(f"{it.kind} {it.path}\n" for it in changes)


def _count_git(git: Counts) -> str:
    count = git.added + git.modified + git.deleted
    return f"changed {count} paths in .git\n" if count else ""


def _shorten(text: str) -> str:
    """Cuts a result to size, and replaces the bytes of file names that are not UTF-8."""
    excess, half = len(text) - _MAX_RESULT_SIZE, _MAX_RESULT_SIZE // 2
    if excess > 0:
        text = f"{text[:half]}\n[{excess} characters are left out here]\n{text[-half:]}"
    return text.encode(errors="replace").decode()
