"""`harbor run --agent treadle.harbor.agent:Treadle`"""

import asyncio
import json
import shlex
import shutil
import tempfile
from pathlib import Path, PurePosixPath

import msgspec
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, with_prompt_template
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext

from treadle.core.events import Result
from treadle.core.messages import Json
from treadle.core.version import __version__
from treadle.harbor import commands

_FOLDER = PurePosixPath("/installed-agent")


class Options(InstalledAgentOptions):
    flags: str = ""  # Treadle's own, as on a command line


class Treadle(BaseInstalledAgent):
    """Installs the very code that Harbor has imported, so a result belongs to the checkout at hand."""

    capabilities = AgentCapabilities(reasoning_effort=True, native_web_tools=True, mcp_servers=True, skills=True)
    options_model = Options

    @staticmethod
    def name() -> str:
        return "treadle"

    def version(self) -> str:
        return __version__

    async def install(self, environment: BaseEnvironment) -> None:
        await self.ensure_system_dependencies(environment, ("bash", "curl", "ca_certificates"))
        await self.exec_as_root(environment, f"mkdir -p {_FOLDER}/code")
        with tempfile.TemporaryDirectory() as code:
            shutil.copytree(Path(__file__).parents[1], f"{code}/treadle", ignore=shutil.ignore_patterns("__pycache__"))
            await environment.upload_dir(code, f"{_FOLDER}/code")
        await self.exec_as_root(environment, commands.install_command(_FOLDER))

    async def configure(self, environment: BaseEnvironment) -> None:
        if self.skills_dir:
            skills = shlex.quote(f"{self.skills_dir}/.")
            await self.exec_as_agent(environment, f"mkdir -p ~/.agents/skills && cp -R {skills} ~/.agents/skills")

    @with_prompt_template
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        if not self.model_name:
            raise ValueError("Name a model with --model, such as anthropic/claude-sonnet-5-6.")
        logs = self.environment_logs_dir
        task = str(logs / commands.TASK)  # in a file, since a task may be longer than a command line
        await self._upload_config_text(environment, content=instruction, remote_path=task, filename=commands.TASK)
        command = commands.run_command(_FOLDER, logs, self._flags())
        variables = {name: value for name in commands.variables_for(self.model_name) if (value := self._get_env(name))}
        try:
            await self.exec_as_agent(environment, command, env=variables)
        except asyncio.CancelledError:  # the time is up, and the agent must not work on during the tests
            await environment.exec(commands.stop_command(logs))
            raise

    def populate_context_post_run(self, context: AgentContext) -> None:
        if (summary := self.logs_dir / commands.SUMMARY).exists():
            result = msgspec.json.decode(summary.read_bytes(), type=Result)
            usage = result.usage
            context.n_input_tokens = usage.total_tokens - usage.output_tokens
            context.n_cache_tokens = usage.cache_read_tokens
            context.n_output_tokens = usage.output_tokens
            context.cost_usd = usage.cost_usd
            context.metadata = {"status": result.status, "turns": result.turns, "session_id": result.session_id}

    def _flags(self) -> list[str]:
        flags = ["--model", self.model_name]
        if self.options.reasoning_effort:
            flags += ["--effort", self.options.reasoning_effort]
        if self.options.disable_web_search:
            flags += ["--disallowedTools", "WebSearch", "WebFetch"]
        if self.mcp_servers:
            flags += ["--mcp-config", json.dumps({"mcpServers": self._servers()})]
        return [*flags, *shlex.split(self.options.flags)]

    def _servers(self) -> Json:
        return {
            server.name: {"command": server.command, "args": server.args}
            if server.transport == "stdio"
            else {"type": "sse" if server.transport == "sse" else "http", "url": server.url}
            for server in self.mcp_servers
        }
