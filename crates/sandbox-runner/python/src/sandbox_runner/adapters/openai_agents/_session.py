"""The SDK's session interface, on a session of the runner."""

from __future__ import annotations

import io
import itertools
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from agents.sandbox import ExecResult, ExposedPortEndpoint, Manifest, User, errors
from agents.sandbox.session import BaseSandboxSession, SandboxSessionState, pty_types
from agents.sandbox.session.pty_types import PtyExecUpdate
from agents.sandbox.session.tar_workspace import workspace_tar_exclude_args
from agents.sandbox.session.workspace_payloads import coerce_write_payload

from sandbox_runner import SandboxError, SessionEndedError, aio
from sandbox_runner.adapters import _files
from sandbox_runner.adapters._limits import Limits
from sandbox_runner.adapters._notes import Notes, summarize
from sandbox_runner.adapters.openai_agents._jobs import Job
from sandbox_runner.options import Options

_MAX_OUTPUT = 64 << 20
_MAX_SNAPSHOT_SIZE = 2 << 30


class State(SandboxSessionState):
    """What the SDK stores to resume a run. The policy is the client's, and is not part of it."""

    type: Literal["sandbox_runner"] = "sandbox_runner"


def check_manifest(manifest: Manifest) -> None:
    if manifest.users or manifest.groups:
        raise ValueError("commands run as the caller; remove run_as and the manifest's users")
    if manifest.mount_targets():
        raise ValueError("a command cannot mount; mount it on the host, and grant it with read=")
    if any(grant.host_path for grant in manifest.extra_path_grants):
        raise ValueError("a path is granted under its own name; remove host_path, or use mount=")


class Session(BaseSandboxSession):
    def __init__(self, state: State, options: Options, *, has_files: bool) -> None:
        self.state, self._options = state, options
        self._set_start_state_preserved(has_files)
        self._session: aio.Session | None = None
        self._limits = Limits(None, caps_output=False)
        self._notes = Notes()
        self._jobs: dict[int, Job] = {}
        self._job_ids = itertools.count(pty_types.PTY_PROCESS_ID_MIN)

    async def _ensure_backend_started(self) -> None:
        if self._session is not None:
            return
        manifest, options = self.state.manifest, self._options.copy()
        check_manifest(manifest)
        options["flags"] = [
            *(options.get("flags") or ()),
            f"--workspace={manifest.root}",
            *(
                f"--{'read' if it.read_only else 'write'}={it.path}"
                for it in manifest.extra_path_grants
            ),
        ]
        plan = (await aio.explain(**options)).plan
        self._limits = Limits.of(plan)
        self.state.exposed_ports = tuple(plan.network.publish)
        self._session = await aio.Session.start(on_notice=self._notes.on_notice, **options)

    async def _shutdown_backend(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def _after_start_failed(self) -> None:
        await self._shutdown_backend()

    async def running(self) -> bool:
        return self._session is not None

    @property
    def _live(self) -> aio.Session:
        if self._session is None:
            raise errors.ExecTransportError(command=(), message="the session is not running")
        return self._session

    async def _resolve_exposed_port(self, port: int) -> ExposedPortEndpoint:
        return ExposedPortEndpoint(host="127.0.0.1", port=port, tls=False)

    def _prepare_exec_command(
        self, *command: str | Path, shell: bool | list[str], user: str | User | None
    ) -> list[str]:
        _refuse_user(user)
        # The default is a login shell, whose profile would drop the user's toolchains from PATH.
        shell = ["sh", "-c"] if shell is True else shell
        return super()._prepare_exec_command(*command, shell=shell, user=None)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        env = await self.state.manifest.environment.resolve()
        limits = self._limits.for_command(timeout or 0, _MAX_OUTPUT)
        try:
            done = await self._live.run(command, env=env, **limits)
        except SandboxError as error:
            status = _status_of(error, command)
            return ExecResult(stdout=b"", stderr=f"{error}\n".encode(), exit_code=status)
        if done.report.termination == "timed_out":
            raise errors.ExecTimeoutError(command=command, timeout_s=limits["timeout"])
        # The SDK runs commands of its own here, so the notices wait for one whose failure is read.
        lines = summarize(done.report, done.summary)
        notes = self._notes.after("", lines) if lines or done.status else ""
        return ExecResult(
            stdout=done.stdout, stderr=done.stderr + notes.encode(), exit_code=done.status
        )

    def supports_pty(self) -> bool:
        return True

    async def pty_exec_start(
        self,
        *command: str | Path,
        timeout: float | None = None,
        shell: bool | list[str] = True,
        user: str | User | None = None,
        tty: bool = False,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        argv = self._prepare_exec_command(*command, shell=shell, user=user)
        if len(self._jobs) >= pty_types.PTY_PROCESSES_MAX:
            await self._jobs.pop(next(iter(self._jobs))).kill()
        try:
            process = await self._live.spawn(
                argv,
                stdin=subprocess.PIPE if tty else subprocess.DEVNULL,
                stderr=subprocess.STDOUT,
                terminal=tty,
                env=await self.state.manifest.environment.resolve(),
                # A job keeps only its latest output, so it needs no cap of the adapter's.
                timeout=self._limits.timeout_for(timeout or 0),
            )
        except SandboxError as error:
            return PtyExecUpdate(None, f"{error}\n".encode(), _status_of(error, argv), None)
        job_id = next(self._job_ids)
        self._jobs[job_id] = Job(process)
        wait_ms = pty_types.clamp_pty_yield_time_ms(_milliseconds(yield_time_s, 10_000))
        return await self._update(job_id, wait_ms, max_output_tokens)

    async def pty_write_stdin(
        self,
        *,
        session_id: int,
        chars: str,
        yield_time_s: float | None = None,
        max_output_tokens: int | None = None,
    ) -> PtyExecUpdate:
        job = self._resolve_pty_session_entry(pty_processes=self._jobs, session_id=session_id)
        if chars:
            job.write(chars)
        wait_ms = pty_types.resolve_pty_write_yield_time_ms(
            yield_time_ms=_milliseconds(yield_time_s, 250), input_empty=not chars
        )
        return await self._update(session_id, wait_ms, max_output_tokens)

    async def _update(self, job_id: int, wait_ms: int, max_tokens: int | None) -> PtyExecUpdate:
        # The table is in order of use, so that the job which is killed for room is the stalest.
        job = self._jobs[job_id] = self._jobs.pop(job_id)
        text, status, lines = await job.collect(wait_ms / 1000)
        if status is not None:
            self._jobs.pop(job_id, None)
        text, tokens = pty_types.truncate_text_by_tokens(text, max_tokens)
        output = self._notes.after(text, lines).encode()
        return PtyExecUpdate(job_id if status is None else None, output, status, tokens)

    async def pty_terminate_all(self) -> None:
        while self._jobs:
            await self._jobs.popitem()[1].kill()

    async def read(self, path: Path, *, user: str | User | None = None) -> io.IOBase:
        _refuse_user(user)
        location = str(self.normalize_path(path))
        try:
            return io.BytesIO(await _files.read_file(self._live, location, _files.MAX_FILE_SIZE))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceIOError(
                message=self._notes.after(str(error)),
                error_code=errors.ErrorCode.WORKSPACE_ARCHIVE_READ_ERROR,
                op="read",
                context={"path": str(path)},
                cause=error,
            ) from error

    async def write(self, path: Path, data: io.IOBase, *, user: str | User | None = None) -> None:
        _refuse_user(user)
        location = self.normalize_path(path, for_write=True)
        contents = coerce_write_payload(path=location, data=data).stream.read()
        try:
            await _files.write_file(self._live, str(location), contents)
        except OSError as error:
            message = self._notes.after(str(error))
            raise errors.WorkspaceArchiveWriteError(path=path, message=message) from error

    # Only a temporary workspace has snapshots, and nothing changes it between two of its sessions.
    def _should_compute_snapshot_fingerprint_on_persist(self) -> bool:
        return False

    async def _can_skip_snapshot_restore_on_resume(self, *, is_running: bool) -> bool:
        return True

    async def persist_workspace(self) -> io.IOBase:
        excludes = shlex.split(" ".join(workspace_tar_exclude_args(self)))
        return io.BytesIO(await self._tar(["-c", *excludes, "."], None))

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        await self._tar(["-x", "--no-same-owner"], data.read())

    async def _tar(self, arguments: list[str], archive: bytes | None) -> bytes:
        """Runs tar in the sandbox, so that neither a workspace nor an archive can reach outside."""
        argv = ["tar", "-f", "-", "-C", self.state.manifest.root, *arguments]
        done = await self._live.run(
            argv, input=archive, max_output=_MAX_SNAPSHOT_SIZE, on_max_output="kill"
        )
        # GNU tar exits with 1 if a background process changed a file as it was read.
        successes = (0, 1) if archive is None else (0,)
        if done.status not in successes or done.report.output_truncated:
            reason = self._notes.after(done.stderr.decode(errors="replace"), done.summary)
            root = Path(self.state.manifest.root)
            raise errors.WorkspaceArchiveWriteError(path=root, message=f"tar failed: {reason}")
        return done.stdout


def _refuse_user(user: str | User | None) -> None:
    if user is not None:
        raise ValueError("commands run as the caller; remove user and run_as")


def _status_of(error: SandboxError, command: Sequence[str | Path]) -> int:
    """Returns the status of a command that did not start, unless the whole session is gone."""
    if isinstance(error, SessionEndedError):
        raise errors.ExecTransportError(command=command, message=str(error)) from error
    return {"not_found": 127, "not_executable": 126}.get(error.kind, 125)


def _milliseconds(seconds: float | None, default: int) -> int:
    return default if seconds is None else int(seconds * 1000)
