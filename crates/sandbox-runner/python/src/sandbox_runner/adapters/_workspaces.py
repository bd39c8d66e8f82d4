"""The temporary workspace of a session that was given none."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
import tempfile

import sandbox_runner

_WORKSPACE_PREFIX = "sandbox-runner-workspace-"

_logger = logging.getLogger("sandbox_runner")


def make_temporary_workspace() -> str:
    return os.path.realpath(tempfile.mkdtemp(prefix=_WORKSPACE_PREFIX))


def is_temporary_workspace(path: str) -> bool:
    parent, name = os.path.split(path)
    return parent == os.path.realpath(tempfile.gettempdir()) and name.startswith(_WORKSPACE_PREFIX)


def remove_temporary_workspace(path: str) -> None:
    """Removes it with its private home and its caches. Its session must have ended."""
    clean = [sandbox_runner.binary(), "state", "clean", f"--workspace={path}"]
    cleaned = subprocess.run(clean, capture_output=True, text=True, check=False)
    if cleaned.returncode != 0:
        _logger.warning("%s", cleaned.stderr.strip())
    try:
        # A command may have left directories that cannot be listed or changed.
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for directory in (os.path.join(parent, name) for name in names):
                if not os.path.islink(directory):
                    os.chmod(directory, 0o700)
        shutil.rmtree(path)
    except (OSError, RecursionError) as error:
        _logger.warning("cannot remove the temporary workspace %s: %s", path, error)
