"""A sandbox client for the OpenAI Agents SDK: `SandboxRunConfig(client=SandboxRunnerClient())`."""

from sandbox_runner.adapters._setup import needs_extra

with needs_extra("openai-agents"):
    from sandbox_runner.adapters.openai_agents._client import SandboxRunnerClient

__all__ = ["SandboxRunnerClient"]
