"""File calls, which a confined process makes, so that they can do only what a command can."""

from __future__ import annotations

import errno
import os
from typing import Any, Literal

from ._connection import Connection
from ._errors import SandboxError
from ._streams import StreamWriter
from ._wire import AnyPath, Json, decode_bytes, encode_bytes, encode_text
from .types import DirEntry, FileInfo

# A larger file is sent in parts, so that it does not hold up the session's other messages.
_PART = 1 << 20
_MODES = {"rb": "read", "wb": "write", "ab": "append"}
# What `pathlib` takes to mean that a path does not exist.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class File:
    """An open file of a session. A write is known to have arrived only once `close` returns."""

    def __init__(self, connection: Connection, session: Files, path: AnyPath, mode: str) -> None:
        self.name, self.mode, self.closed = path, mode, False
        self._connection, self._session = connection, session
        self._subject = {"file": connection.new_name()}
        self._writer = StreamWriter(connection, "file/write", self._subject)

    async def read(self, size: int = -1) -> bytes:
        """Returns `size` bytes, fewer only at the end; by default all that remain."""
        parts = []
        while size:
            wanted = _PART if size < 0 else min(size, _PART)
            parts.append(decode_bytes((await self._call("file/read", size=wanted))["data"]))
            size = size - wanted if len(parts[-1]) == wanted else 0
        return b"".join(parts)

    async def write(self, data: bytes | bytearray | memoryview) -> int:
        """Writes all the bytes, and returns their number."""
        self._check_open()
        self._writer.write(data)
        await self._writer.drain()
        return memoryview(data).nbytes

    async def close(self) -> None:
        if self.closed:
            return
        if self.mode == "rb":
            return self._abandon()
        try:
            await self._writer.drain()
        finally:
            self.closed = True
            response = self._connection.request("file/close", self._subject, self.name)
        await response.result()

    async def __aenter__(self) -> File:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            await self.close()
        self._abandon()

    def __del__(self) -> None:
        self._abandon()

    def _abandon(self) -> None:
        if not self.closed:
            self.closed = True
            self._connection.notify("file/close", self._subject)

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    async def _call(self, method: str, **params: Any) -> Any:
        self._check_open()
        params = {**self._subject, **params}
        return await self._connection.request(method, params, self.name).result()


class Files:
    """A session's file calls. A relative path starts at its directory, not at its shell's."""

    def _connected(self) -> tuple[Connection, Json]:
        """Returns the server, and the parameter that names the session there."""
        raise NotImplementedError

    async def open(self, path: AnyPath, mode: Literal["rb", "wb", "ab"] = "rb") -> File:
        """Opens a file of any size."""
        if mode not in _MODES:
            raise ValueError(f"invalid mode {mode!r}; the modes are {', '.join(_MODES)}")
        connection, subject = self._connected()
        file = File(connection, self, path, mode)
        try:
            await file._call("file/open", **subject, path=encode_text(path), mode=_MODES[mode])
        except BaseException:
            file._abandon()
            raise
        return file

    async def read_bytes(self, path: AnyPath) -> bytes:
        """Returns a file's contents."""
        try:
            return decode_bytes((await self._on_path("fs/read", path))["data"])
        except SandboxError as error:
            if error.kind != "limit":
                raise
        async with await self.open(path) as file:
            return await file.read()

    async def read_text(
        self, path: AnyPath, encoding: str | None = None, errors: str | None = None
    ) -> str:
        """Returns a file's text, by default as UTF-8, with its line endings as they are."""
        return (await self.read_bytes(path)).decode(encoding or "utf-8", errors or "strict")

    async def write_bytes(self, path: AnyPath, data: bytes | bytearray | memoryview) -> int:
        """Creates or replaces a file, and returns the number of bytes."""
        view = memoryview(data)
        if view.nbytes <= _PART:
            await self._on_path("fs/write", path, data=encode_bytes(view.tobytes()))
        else:
            async with await self.open(path, "wb") as file:
                await file.write(data)
        return view.nbytes

    async def write_text(
        self, path: AnyPath, data: str, encoding: str | None = None, errors: str | None = None
    ) -> int:
        """Creates or replaces a file, and returns the number of characters."""
        if not isinstance(data, str):
            raise TypeError(f"data must be str, not {type(data).__name__}; see write_bytes")
        await self.write_bytes(path, data.encode(encoding or "utf-8", errors or "strict"))
        return len(data)

    async def stat(self, path: AnyPath, *, follow_symlinks: bool = True) -> FileInfo:
        """Returns a file's kind, size, mode and time."""
        return FileInfo(await self._on_path("fs/stat", path, no_follow=not follow_symlinks))

    async def exists(self, path: AnyPath) -> bool:
        """Says whether a command would find something at this path."""
        return await self._kind(path) is not None

    async def is_file(self, path: AnyPath) -> bool:
        """Says whether this is a regular file, or a symlink to one."""
        return await self._kind(path) == "file"

    async def is_dir(self, path: AnyPath) -> bool:
        """Says whether this is a directory, or a symlink to one."""
        return await self._kind(path) == "directory"

    async def scandir(self, path: AnyPath = ".") -> list[DirEntry]:
        """Returns the name and the kind of each entry of a directory, sorted by name."""
        return [DirEntry(it) for it in (await self._on_path("fs/list", path))["entries"]]

    async def listdir(self, path: AnyPath = ".") -> list[str]:
        """Returns the sorted names in a directory."""
        return [entry.name for entry in await self.scandir(path)]

    async def mkdir(self, path: AnyPath, *, parents: bool = False, exist_ok: bool = False) -> None:
        """Makes a directory, as `Path.mkdir` does."""
        try:
            await self._on_path("fs/mkdir", path)
        except FileNotFoundError:
            if not parents:
                raise
            await self._on_path("fs/mkdir", path, parents=True)
        except OSError:
            if not (exist_ok and await self.is_dir(path)):
                raise

    async def rename(self, source: AnyPath, target: AnyPath) -> None:
        """Renames a file or a directory, and replaces a file at `target`."""
        connection, subject = self._connected()
        params = {**subject, "from": encode_text(source), "to": encode_text(target)}
        await connection.request("fs/rename", params, source, target).result()

    async def unlink(self, path: AnyPath, missing_ok: bool = False) -> None:
        """Removes a file or a symlink."""
        try:
            await self._on_path("fs/remove", path, what="file")
        except FileNotFoundError:
            if not missing_ok:
                raise

    async def rmdir(self, path: AnyPath) -> None:
        """Removes an empty directory."""
        await self._on_path("fs/remove", path, what="directory")

    async def rmtree(self, path: AnyPath) -> None:
        """Removes a directory with all that is in it. It follows no symlink."""
        await self._on_path("fs/remove", path, what="tree")

    async def _kind(self, path: AnyPath) -> str | None:
        try:
            return None if b"\0" in os.fsencode(path) else (await self.stat(path)).kind
        except OSError as error:
            if error.errno not in _ABSENT:
                raise
            return None

    async def _on_path(self, method: str, path: AnyPath, **params: Any) -> Any:
        connection, subject = self._connected()
        params = {**subject, "path": encode_text(path), **params}
        return await connection.request(method, params, path).result()
