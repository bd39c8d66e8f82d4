"""A command that goes on between a model's calls of `exec_command` and `write_stdin`."""

from __future__ import annotations

import asyncio
import codecs

from sandbox_runner import SandboxError, aio
from sandbox_runner.adapters._notes import summarize

_MAX_UNREAD_CHARACTERS = 1 << 20


class Job:
    def __init__(self, process: aio.Process) -> None:
        self._process = process
        self._unread = ""
        self._has_dropped = False
        self._reader = asyncio.ensure_future(self._read())

    async def _read(self) -> tuple[int, list[str]]:
        """Keeps the latest output. Returns the exit status and the sandbox's lines."""
        process = self._process
        assert process.stdout is not None
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        try:
            while data := await process.stdout.read(_MAX_UNREAD_CHARACTERS):
                unread = self._unread + decoder.decode(data)
                self._has_dropped |= len(unread) > _MAX_UNREAD_CHARACTERS
                self._unread = unread[-_MAX_UNREAD_CHARACTERS:]
            self._unread += decoder.decode(b"", final=True)
            await process.wait()
        except (OSError, SandboxError) as error:
            return 125, [str(error)]
        assert process.report is not None and process.status is not None
        return process.status, summarize(process.report, process.summary)

    async def collect(self, seconds: float) -> tuple[str, int | None, list[str]]:
        """Waits that long for the exit. Returns the new output, any status, and the lines."""
        await asyncio.wait([self._reader], timeout=seconds)
        status, lines = self._reader.result() if self._reader.done() else (None, [])
        if self._has_dropped:
            lines = ["the start of this output was dropped; write it to a file instead", *lines]
        text, self._unread, self._has_dropped = self._unread, "", False
        return text, status, lines

    def write(self, text: str) -> None:
        if self._process.stdin is None:
            # The SDK recognizes these words, and tells the model to ask for a terminal.
            raise RuntimeError("stdin is not available for this process")
        if not self._reader.done():
            self._process.stdin.write(text.encode())

    async def kill(self) -> None:
        if not self._reader.done():
            self._process.kill()
        await self._reader
