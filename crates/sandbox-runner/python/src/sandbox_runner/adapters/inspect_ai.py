"""A sandbox environment for Inspect AI: `Task(..., sandbox="sandbox-runner")`."""

from __future__ import annotations

import asyncio
import errno
import os
from typing import Any, Literal, overload

from sandbox_runner import SandboxError, SessionEndedError, aio
from sandbox_runner.adapters import _files
from sandbox_runner.adapters._notes import Notes, summarize
from sandbox_runner.adapters._setup import needs_extra
from sandbox_runner.adapters._workspaces import make_temporary_workspace, remove_temporary_workspace

with needs_extra("inspect"):
    import anyio
    from inspect_ai.util import (
        ExecResult,
        OutputLimitExceededError,
        SandboxEnvironment,
        SandboxEnvironmentConfigType,
        SandboxEnvironmentLimits,
        SandboxTimeoutError,
        SandboxUnavailableError,
        SandboxUserUnsupportedError,
        sandboxenv,
    )
    from pydantic import BaseModel

__all__ = ["SandboxRunnerConfig", "SandboxRunnerEnvironment"]


class SandboxRunnerConfig(BaseModel, frozen=True, extra="forbid"):
    """The policy of each sample, for `SandboxEnvironmentSpec("sandbox-runner", config)`."""

    flags: tuple[str, ...] = ()
    """Policy flags of the command line, such as `--memory=2G`."""
    audit: bool = True
    """Whether a command's denied files are observed, and so told to the model."""


@sandboxenv(name="sandbox-runner")
class SandboxRunnerEnvironment(SandboxEnvironment):
    """One sample's session, in an empty workspace that is removed afterwards."""

    session: aio.Session
    """The session, for live grants and checkpoints."""

    def __init__(self, session: aio.Session, notes: Notes, workspace: str) -> None:
        super().__init__()
        self.session, self._notes, self._workspace = session, notes, workspace

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return SandboxRunnerConfig(**config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        policy, notes = _parse_config(config), Notes()
        workspace = make_temporary_workspace()
        try:
            session = await aio.Session.start(
                flags=[f"--workspace={workspace}", *policy.flags],
                audit=policy.audit,
                on_notice=notes.on_notice,
            )
        except BaseException:
            remove_temporary_workspace(workspace)
            raise
        return {"default": cls(session, notes, workspace)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in (it.as_type(cls) for it in environments.values()):
                workspace = environment._workspace
                try:
                    await environment.session.close()
                finally:
                    await asyncio.to_thread(remove_temporary_workspace, workspace)

    def default_polling_interval(self) -> float:
        return 0.2

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        _check_user(user)
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            done = await self.session.run(
                cmd,
                input=input.encode() if isinstance(input, str) else input,
                cwd=cwd,
                env=env,
                timeout=timeout,
                # Inspect's limit is for each stream, and the runner's for both together.
                max_output=2 * limit,
                on_max_output="keep-tail",
            )
        except SandboxError as error:
            return self._not_started(error)
        stdout, stderr = done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
        if done.report.termination == "timed_out":
            message = "; ".join(summarize(done.report, done.summary))
            raise SandboxTimeoutError(message, stdout + stderr, reason="command")
        if done.report.output_truncated or max(len(done.stdout), len(done.stderr)) > limit:
            limit_text = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_text, (stdout + stderr)[-limit:])
        stderr = self._notes.after(stderr, summarize(done.report, done.summary))
        return ExecResult(done.status == 0, done.status, stdout, stderr)

    def _not_started(self, error: SandboxError) -> ExecResult[str]:
        if error.kind == "not_executable":
            raise PermissionError(errno.EACCES, str(error)) from error
        if isinstance(error, SessionEndedError):
            raise SandboxUnavailableError(str(error)) from error
        status = 127 if error.kind == "not_found" else 125
        return ExecResult(False, status, "", self._notes.after(f"{error}\n"))

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        _check_user(user)
        data = contents.encode() if isinstance(contents, str) else contents
        try:
            await _files.write_file(self.session, file, data)
        except (OSError, SandboxError) as error:
            raise self._file_error(error, file) from error

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        _check_user(user)
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        try:
            data = await _files.read_file(self.session, file, limit)
        except (OSError, SandboxError) as error:
            if isinstance(error, OSError) and error.errno == errno.EFBIG:
                limit_text = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
                raise OutputLimitExceededError(limit_text, None) from None
            raise self._file_error(error, file) from error
        return data.decode() if text else data

    def _file_error(self, error: OSError | SandboxError, file: str) -> Exception:
        """Returns an error of a type that Inspect hands to the model, with the sandbox's reason."""
        if not isinstance(error, OSError):
            return SandboxUnavailableError(str(error))
        code = errno.EACCES if error.errno == errno.EROFS else error.errno
        return OSError(code, self._notes.after(error.strerror or str(error)).rstrip(), file)


def _parse_config(config: SandboxEnvironmentConfigType | None) -> SandboxRunnerConfig:
    if config is None:
        return SandboxRunnerConfig()
    if isinstance(config, str):
        return SandboxRunnerConfig(flags=(f"--policy={os.path.abspath(config)}",))
    if isinstance(config, SandboxRunnerConfig):
        return config
    raise TypeError(f"give a policy file or a SandboxRunnerConfig, not a {type(config).__name__}")


def _check_user(user: str | None) -> None:
    if user is None or user == str(os.geteuid()):
        return
    import pwd  # Windows lacks it, and Inspect imports this module on every platform.

    try:
        if pwd.getpwnam(user).pw_uid == os.geteuid():
            return
    except KeyError:
        pass
    raise SandboxUserUnsupportedError(
        f"sandbox-runner cannot act as {user!r}; commands run as the user who started Inspect"
    )
