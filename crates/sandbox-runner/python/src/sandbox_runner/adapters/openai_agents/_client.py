"""Chooses each session's workspace, and creates, resumes and deletes sessions."""

from __future__ import annotations

import asyncio
import os
import uuid
from typing import TYPE_CHECKING

from agents.sandbox import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    Dependencies,
    Instrumentation,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import NoopSnapshot, SnapshotBase, SnapshotSpec, resolve_snapshot

from sandbox_runner.adapters._setup import session_options
from sandbox_runner.adapters._workspaces import (
    is_temporary_workspace,
    make_temporary_workspace,
    remove_temporary_workspace,
)
from sandbox_runner.adapters.openai_agents._session import Session, State, check_manifest

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from sandbox_runner.options import Options


class SandboxRunnerClient(BaseSandboxClient[None]):
    """Gives each run of a `SandboxAgent` a session. It takes the options of `Session`.

    The agent works in `workspace`, or else in the manifest's `root`. With neither, it gets an empty
    directory that is removed afterwards.
    """

    backend_id = "sandbox_runner"
    supports_default_options = True

    def __init__(
        self,
        *,
        instrumentation: Instrumentation | None = None,
        dependencies: Dependencies | None = None,
        **options: Unpack[Options],
    ) -> None:
        self._instrumentation, self._dependencies = instrumentation, dependencies
        workspace = options.pop("workspace", None)
        self._workspace = None if workspace is None else os.path.realpath(os.fsdecode(workspace))
        self._options = session_options(options)

    async def create(
        self,
        *,
        snapshot: SnapshotSpec | SnapshotBase | None = None,
        manifest: Manifest | None = None,
        options: None = None,
    ) -> SandboxSession:
        if options is not None:
            raise TypeError("give the policy to SandboxRunnerClient, not as the run's options")
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        check_manifest(manifest)
        session_id = uuid.uuid4()
        if self._workspace is None and manifest.root == Manifest().root:
            snapshot = resolve_snapshot(snapshot, str(session_id))
            root = make_temporary_workspace()
        elif isinstance(snapshot, SnapshotBase) and not isinstance(snapshot, NoopSnapshot):
            raise ValueError("a snapshot would replace all of the workspace; give only one of them")
        else:
            # The SDK asks for a snapshot by default, and empties the workspace to restore one.
            snapshot, root = NoopSnapshot(id=str(session_id)), self._workspace or manifest.root
        manifest = manifest.model_copy(update={"root": root})
        return self._wrap(State(session_id=session_id, manifest=manifest, snapshot=snapshot))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state, State):
            raise TypeError(f"cannot resume a session of the type {state.type!r}")
        state.assert_path_grants_rebound()
        root = state.manifest.root
        if self._workspace not in (None, root):
            raise ValueError(f"that session worked in {root}, and this client in {self._workspace}")
        if not is_temporary_workspace(root):
            state.snapshot = NoopSnapshot(id=state.snapshot.id)
            return self._wrap(state, has_files=True)
        # The path stays the same, since the conversation and the files mention it.
        try:
            os.mkdir(root, 0o700)
        except FileExistsError:
            if os.lstat(root).st_uid != os.geteuid():
                raise PermissionError(f"another user has taken the workspace {root}") from None
            return self._wrap(state, has_files=True)
        return self._wrap(state)

    async def delete(self, session: SandboxSession) -> SandboxSession:
        await session.shutdown()
        root = session.state.manifest.root
        if self._workspace is None and is_temporary_workspace(root):
            await asyncio.to_thread(remove_temporary_workspace, root)
        return session

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, State)

    def _wrap(self, state: State, *, has_files: bool = False) -> SandboxSession:
        session = Session(state, self._options, has_files=has_files)
        return self._wrap_session(session, instrumentation=self._instrumentation)
