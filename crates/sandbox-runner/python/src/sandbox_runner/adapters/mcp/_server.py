"""The server's command line, which is the only source of its policy."""

from __future__ import annotations

import argparse
import asyncio
import logging
import signal
import sys

from mcp.server import MCPServer

from sandbox_runner import SandboxError, __version__, aio
from sandbox_runner.adapters._limits import Limits
from sandbox_runner.adapters._notes import Notes
from sandbox_runner.adapters.mcp._history import History
from sandbox_runner.adapters.mcp._tools import Tools
from sandbox_runner.types import Plan

_PROGRAM = "sandbox-runner-mcp"


def main() -> None:
    """Serves MCP on standard input and output, until the input ends."""
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        usage="%(prog)s [--shell SHELL] [--no-audit] [--no-checkpoint] [POLICY OPTIONS]",
        description="An MCP server on stdio, with a shell and file tools in one sandbox.",
        epilog="The policy options are those of `sandbox-runner run --help`, such as --workspace, "
        "--allow-host and --timeout. The default preset is agent.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"{_PROGRAM} {__version__}")
    parser.add_argument("--shell", help="bash (default), sh or zsh")
    parser.add_argument("--no-audit", action="store_true", help="do not observe denied files")
    parser.add_argument("--no-checkpoint", action="store_true", help="offer no diff and no undo")
    arguments, flags = parser.parse_known_args()
    logging.basicConfig(level=logging.WARNING, format=f"{_PROGRAM}: %(message)s")
    # The SDK would wait for its blocked read of stdin. The session ends with this process anyway.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_serve(arguments, flags))
    except SandboxError as error:
        print(f"{_PROGRAM}: {error}", file=sys.stderr)
        sys.exit(125)


async def _serve(arguments: argparse.Namespace, flags: list[str]) -> None:
    plan = (await aio.explain(flags=flags)).plan
    can_checkpoint = plan.workspace is not None and plan.preset != "scratch" and not plan.stage
    checkpoint = can_checkpoint and not arguments.no_checkpoint
    notes = Notes()
    async with aio.Session(
        flags=flags,
        audit=not arguments.no_audit,
        checkpoint=checkpoint,
        shell=arguments.shell,
        on_notice=notes.on_notice,
    ) as session:
        instructions = _instructions(plan, (await session.info()).workspace)
        server = MCPServer(
            "sandbox-runner", version=__version__, instructions=instructions, log_level=None
        )
        history = History(session, checkpoint=checkpoint, stage=plan.stage)
        Tools(session, notes, Limits.of(plan), history).add_to(server)
        await server.run_stdio_async()


def _instructions(plan: Plan, workspace: str | None) -> str:
    network = f"only {', '.join(plan.network.allow)}" if plan.network.allow else plan.network.mode
    return (
        "These tools work in a sandbox whose policy the user has set, and which you cannot change. "
        f"Workspace: {workspace or 'none'}. Network: {network}. "
        "Files that the policy hides look missing, and masked ones such as .env read as empty. "
        "Lines that start with [sandbox] say what was denied or cut short, and what to do."
    )
