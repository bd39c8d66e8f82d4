"""`sandbox-runner-mcp`, an MCP server whose tools work in one session."""

from sandbox_runner.adapters._setup import needs_extra

with needs_extra("mcp"):
    from sandbox_runner.adapters.mcp._server import main

__all__ = ["main"]
