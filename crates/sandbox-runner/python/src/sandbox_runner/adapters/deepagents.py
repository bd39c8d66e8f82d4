"""A sandbox backend for deepagents: `create_deep_agent(backend=SandboxRunnerBackend())`."""

from __future__ import annotations

import errno
import posixpath
import subprocess
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import sandbox_runner
from sandbox_runner._waiting import block
from sandbox_runner.adapters import _files
from sandbox_runner.adapters._limits import Limits
from sandbox_runner.adapters._notes import Notes, summarize
from sandbox_runner.adapters._setup import needs_extra, session_options

with needs_extra("deepagents"):
    from deepagents.backends.protocol import (
        EditResult,
        ExecuteResponse,
        FileDownloadResponse,
        FileUploadResponse,
        GlobResult,
        GrepResult,
        LsResult,
        ReadResult,
        SandboxBackendProtocol,
        WriteResult,
    )
    from deepagents.backends.sandbox import BaseSandbox

if TYPE_CHECKING:
    from deepagents.backends.protocol import DeleteResult
    from typing_extensions import Self, Unpack

    from sandbox_runner.options import Options

__all__ = ["SandboxRunnerBackend"]

# deepagents moves a long result out of the conversation and into a file, so this can be generous.
_MAX_OUTPUT = 10 << 20
_MAX_SCRIPT_OUTPUT = 64 << 20

# deepagents keeps its own files here, where no command can write.
_ARTIFACT_DIRECTORIES = ("/large_tool_results/", "/conversation_history/")

_ERROR_CODES: dict[type[OSError], str] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
    NotADirectoryError: "invalid_path",
}

_Result = TypeVar(
    "_Result", LsResult, ReadResult, WriteResult, EditResult, GrepResult, GlobResult, "DeleteResult"
)


class SandboxRunnerBackend(SandboxBackendProtocol):
    """Runs an agent's commands and file tools in one session.

    It takes the options of `sandbox_runner.Session`. Close it, or use it in a `with` statement.
    """

    session: sandbox_runner.Session
    """The session, for live grants, checkpoints and commands of your own."""
    workspace: str | None
    """The workspace's absolute path. Tell the model, since its file tools take absolute paths."""

    def __init__(self, **options: Unpack[Options]) -> None:
        options = session_options(options)
        self._id = f"sandbox-runner-{uuid.uuid4().hex[:12]}"
        self._limits = Limits.of(sandbox_runner.explain(**options).plan)
        self._notes = Notes()
        self.session = sandbox_runner.Session(on_notice=self._notes.on_notice, **options)
        self.workspace = self.session.info().workspace

    def close(self) -> None:
        """Ends the session, with every process in it."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return block(self.aexecute(command, timeout=timeout))

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        limits = self._limits.for_command(timeout, _MAX_OUTPUT)
        try:
            done = await self.session._aio.shell(
                command, stderr=subprocess.STDOUT, text=True, **limits
            )
        except (sandbox_runner.SandboxError, ValueError) as error:
            return ExecuteResponse(self._notes.after("", [str(error)]), exit_code=125)
        lines = summarize(done.report, done.summary, self._limits)
        output = self._notes.after(done.stdout, lines)
        return ExecuteResponse(output, done.status, done.report.output_truncated)

    def ls(self, path: str) -> LsResult:
        return self._file_tool(lambda tools: tools.ls(_locate(path)))

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._file_tool(lambda tools: tools.read(_locate(file_path), offset, limit))

    def write(self, file_path: str, content: str) -> WriteResult:
        return self._file_tool(lambda tools: tools.write(_locate(file_path), content))

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        path = _locate(file_path)
        return self._file_tool(lambda tools: tools.edit(path, old_string, new_string, replace_all))

    def delete(self, file_path: str) -> DeleteResult:
        return self._file_tool(lambda tools: tools.delete(_locate(file_path)))

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
    ) -> GrepResult:
        root = _locate(path) if path else self.workspace
        # deepagents 0.6 has no such parameter.
        extra: dict[str, Any] = {} if max_count is None else {"max_count": max_count}
        return self._file_tool(lambda tools: tools.grep(pattern, root, glob, **extra))

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        root = _locate(path) if path else self.workspace
        return self._file_tool(lambda tools: tools.glob(pattern, root))

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return _FileTools(self.session, self._limits).upload_files(files)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return _FileTools(self.session, self._limits).download_files(paths)

    def _file_tool(self, call: Callable[[_FileTools], _Result]) -> _Result:
        """Makes the call, and adds the sandbox's reason if it failed or found nothing."""
        tools = _FileTools(self.session, self._limits)
        result = call(tools)
        found_nothing = getattr(result, "matches", None) == []
        if result.error or (found_nothing and tools.lines):
            result.error = self._notes.after(result.error or "", tools.lines)
        return result


class _FileTools(BaseSandbox):
    """The file tools of deepagents, for one call.

    They are scripts whose output is parsed, so they must not see the state of the model's shell,
    and the sandbox's lines are kept apart from that output.
    """

    def __init__(self, session: sandbox_runner.Session, limits: Limits) -> None:
        self._session, self._limits = session, limits
        self.lines: list[str] = []

    @property
    def id(self) -> str:
        return "file-tools"

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        done = self._session.run(
            ["sh", "-c", command],
            stderr=subprocess.STDOUT,
            text=True,
            # Else a `json.py` in the workspace would replace the module that the scripts import.
            env={"PYTHONSAFEPATH": "1"},
            timeout=self._limits.timeout_for(timeout),
            max_output=_MAX_SCRIPT_OUTPUT,
            on_max_output="kill",
        )
        # These scripts report a failure in their output, and the lines are used only then.
        self.lines += summarize(done.report, done.summary, has_failed=True)
        return ExecuteResponse(done.stdout, done.status, done.report.output_truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [FileUploadResponse(path, self._upload(path, data)) for path, data in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, data: bytes) -> str | None:
        if not _is_valid(path):
            return "invalid_path"
        try:
            block(_files.write_file(self._session._aio, _locate(path), data))
        except OSError as error:
            return _error_code(error)
        return None

    def _download(self, path: str) -> FileDownloadResponse:
        if not _is_valid(path):
            return FileDownloadResponse(path, error="invalid_path")
        try:
            data = block(_files.read_file(self._session._aio, _locate(path), _files.MAX_FILE_SIZE))
        except OSError as error:
            return FileDownloadResponse(path, error=_error_code(error))
        return FileDownloadResponse(path, content=data)


def _locate(path: str) -> str:
    """Moves the framework's own directories into the session's private /tmp."""
    return f"/tmp{path}" if f"{path}/".startswith(_ARTIFACT_DIRECTORIES) else path


def _is_valid(path: str) -> bool:
    return posixpath.isabs(path) and "\0" not in path


def _error_code(error: OSError) -> str:
    if error.errno == errno.EROFS:
        return "permission_denied"
    return _ERROR_CODES.get(type(error), str(error))
