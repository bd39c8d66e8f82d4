"""A command's streams, with the protocol's flow control."""

from __future__ import annotations

import collections
import contextlib
import errno
import threading
from collections.abc import AsyncIterator, Callable, Iterable

from ._connection import Connection
from ._errors import exception, failure, kind_of
from ._waiting import Monitor
from ._wire import Json, encode_bytes

# The server's default for how much of a stream may be unacknowledged.
_WINDOW = 1 << 20
CHUNK = 1 << 18
# With a second write on its way, the server does not idle during a round trip.
_WRITES_IN_FLIGHT = 2


class StreamReader:
    """A command's output, with the methods of `asyncio.StreamReader`.

    The command blocks while 1 MiB of it is unread.
    """

    def __init__(self, connection: Connection, subject: Json, monitor: Monitor) -> None:
        self._connection, self._subject, self._monitor = connection, subject, monitor
        # The reader thread fills the first, and only the caller touches the second.
        self._chunks: collections.deque[bytes] = collections.deque()
        self._buffer = bytearray()
        self._received = self._consumed = self._acknowledged = 0
        self._is_unbounded = self._is_discarded = self._has_ended = False
        self._is_closed = self._was_cut = False
        self._error: Json | None = None

    async def read(self, n: int = -1) -> bytes:
        """Returns up to `n` bytes as soon as there are any, or by default all until the end."""
        while (n < 0 or (n > 0 and not self._buffer)) and await self._fill():
            pass
        return self._take(len(self._buffer) if n < 0 else n)

    async def readline(self) -> bytes:
        """Returns the next line with its newline, or `b""` at the end."""
        return self._take(await self._end_of(b"\n") or len(self._buffer))

    async def readuntil(self, separator: bytes = b"\n") -> bytes:
        """Returns all up to and including `separator`, or raises `asyncio.IncompleteReadError`."""
        if not separator:
            raise ValueError("the separator is empty")
        if end := await self._end_of(separator):
            return self._take(end)
        raise self._incomplete(None)

    async def readexactly(self, n: int) -> bytes:
        """Returns `n` bytes, or raises `asyncio.IncompleteReadError`."""
        while len(self._buffer) < n:
            if not await self._fill():
                raise self._incomplete(n)
        return self._take(n)

    def at_eof(self) -> bool:
        return self._has_ended and not (self._chunks or self._buffer or self._was_cut)

    def close(self) -> None:
        """Stops reading, so that the command gets `SIGPIPE` if it writes more."""
        if not self._has_ended:
            self._is_closed = True
            self._connection.notify("process/close", self._subject)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while line := await self.readline():
            yield line

    async def _end_of(self, separator: bytes) -> int | None:
        """Waits until the buffer holds `separator`, and returns the position after it."""
        start = 0
        while (found := self._buffer.find(separator, start)) < 0:
            start = max(len(self._buffer) - len(separator) + 1, 0)
            if not await self._fill():
                return None
        return found + len(separator)

    def _incomplete(self, expected: int | None) -> Exception:
        import asyncio

        return asyncio.IncompleteReadError(self._take(len(self._buffer)), expected)

    async def _fill(self) -> bool:
        """Waits for more bytes, and returns false at the end."""
        await self._monitor.until(lambda: self._chunks or self._has_ended or self._error)
        if not self._chunks and not self._has_ended and self._error:
            raise exception(self._error)
        if not self._chunks:
            self._check_whole()
        return self._gather()

    def _check_whole(self) -> None:
        if self._was_cut:
            raise OSError(f"{self._subject['stream']} was cut off before its end")

    def _gather(self) -> bool:
        before = len(self._buffer)
        for _ in range(len(self._chunks)):
            self._buffer += self._chunks.popleft()
        self._consumed += len(self._buffer) - before
        self._acknowledge(self._consumed)
        return len(self._buffer) > before

    def _take(self, size: int) -> bytes:
        with memoryview(self._buffer) as view:
            taken = bytes(view[:size])
        del self._buffer[:size]
        return taken

    def _take_all(self) -> bytes:
        """Returns the rest of a stream that has ended."""
        self._check_whole()
        rest = b"".join([self._buffer, *self._chunks])
        self._buffer.clear()
        self._chunks.clear()
        return rest

    def _acknowledge(self, offset: int) -> None:
        if offset - self._acknowledged >= _WINDOW // 2 and not self._has_ended:
            self._acknowledged = offset
            self._connection.notify("process/ack", {**self._subject, "offset": offset})

    def _set_unbounded(self, is_unbounded: bool) -> None:
        """Says whether output is accepted however much of it is unread."""
        self._is_unbounded = is_unbounded
        if is_unbounded:
            self._acknowledge(self._received)

    def _receive(self, data: bytes) -> None:
        self._received += len(data)
        if data and not self._is_discarded:
            self._chunks.append(data)
        if self._is_unbounded or self._is_discarded:
            self._acknowledge(self._received)

    def _end(self, is_aborted: bool) -> None:
        self._was_cut = is_aborted and not self._is_closed
        self._has_ended = True


class StreamWriter:
    """A command's input, with the methods of `asyncio.StreamWriter`."""

    def __init__(
        self,
        connection: Connection,
        method: str,
        subject: Json,
        on_error: Callable[[Json], None] | None = None,
    ) -> None:
        self._connection, self._method, self._subject = connection, method, subject
        self._on_error = on_error
        self._monitor = Monitor()
        self._lock = threading.RLock()
        # `None` stands for the end of the input.
        self._unsent: collections.deque[memoryview | None] = collections.deque()
        self._offset = self._in_flight = 0
        self._is_closing = False
        self._error: Json | None = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Queues the bytes. Await `drain` before queueing much more."""
        if self._is_closing:
            raise ValueError("write to a closed stream")
        view = memoryview(data if isinstance(data, bytes) else memoryview(data).tobytes())
        self._unsent.extend([view[at : at + CHUNK] for at in range(0, len(view), CHUNK)])
        self._send()

    def writelines(self, lines: Iterable[bytes | bytearray | memoryview]) -> None:
        self.write(b"".join(lines))

    async def drain(self) -> None:
        """Waits until all has been written. Raises `BrokenPipeError` if it never will be."""
        await self._monitor.until(self._is_drained)
        if self._error:
            raise exception(self._error)

    def close(self) -> None:
        """Ends the input after what is queued."""
        if not self._is_closing:
            self._is_closing = True
            self._unsent.append(None)
            self._send()

    def is_closing(self) -> bool:
        return self._is_closing

    async def wait_closed(self) -> None:
        """As `drain`, except that the command need not have read its input."""
        with contextlib.suppress(BrokenPipeError):
            await self.drain()

    def _is_drained(self) -> bool:
        return bool(self._error) or not (self._unsent or self._in_flight)

    def _send(self) -> None:
        if self._connection.error and not self._is_drained():
            # After a `fork` the lock may never be released.
            return self._fail(self._connection.error)
        with self._lock:
            while self._unsent and self._in_flight < _WRITES_IN_FLIGHT and not self._error:
                self._in_flight += 1
                chunk = self._unsent.popleft()
                params = {**self._subject, "offset": self._offset}
                self._offset += len(chunk or b"")
                params |= {"data": encode_bytes(chunk)} if chunk else {"data": "", "end": True}
                self._connection.send(self._method, params, self._written)
            if self._error:
                self._unsent.clear()

    def _written(self, response: Json) -> None:
        if "error" in response:
            return self._fail(response["error"])
        with self._lock:
            self._in_flight -= 1
        self._send()
        self._monitor.notify()

    def _fail(self, error: Json) -> None:
        if self._method == "process/write" and kind_of(error) == "unknown_name":
            error = failure("io", "the command has ended", errno=errno.EPIPE)
        self._error = self._error or error
        if self._on_error:
            self._on_error(error)
        self._monitor.notify()
