"""Reads and writes a session's files for a model."""

from __future__ import annotations

import errno
import os
import posixpath

from sandbox_runner import aio

MAX_FILE_SIZE = 256 << 20


def check_size(path: str, size: int, limit: int) -> None:
    if size > limit:
        raise OSError(errno.EFBIG, f"File is larger than {limit} bytes", path)


async def read_file(session: aio.Session, path: str, limit: int) -> bytes:
    """Reads a regular file of up to `limit` bytes. A larger one raises `EFBIG`."""
    info = await session.stat(path)
    if info.kind == "directory":
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if info.kind != "file":
        # The read of a FIFO or a device may never end.
        raise OSError(errno.EINVAL, "Not a regular file", path)
    check_size(path, info.size, limit)
    async with await session.open(path, "rb") as file:
        data = await file.read(limit + 1)
    check_size(path, len(data), limit)
    return data


async def write_file(session: aio.Session, path: str, data: bytes) -> None:
    """Creates or replaces a file, and makes its directory if that is missing."""
    try:
        await session.write_bytes(path, data)
    except FileNotFoundError:
        await session.mkdir(posixpath.dirname(path) or ".", parents=True, exist_ok=True)
        await session.write_bytes(path, data)
