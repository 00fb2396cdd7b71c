"""What `plan` pins of a user's environment, as `PlannedEnvironment.settings` holds it."""

from airflow_compass.records import Record, Tool
from airflow_compass.spec.datasets import McpServer


class ClassSettings(Record):
    target: str | None = None
    """`file.py:Class` or `module:Class`. None if all tools come from MCP servers."""
    siblings: dict[str, str] = {}
    """The text of each module beside the file that it imports, by its path from the file's folder."""
    modules: dict[str, str] = {}
    """The digest of each other module of the user's, by its name. It must be the same wherever episodes run."""
    loads_each_time: bool = False
    """Whether each episode imports the code itself, since that starts something which a fork cannot take along."""
    tools: list[Tool] = []
    """The tools of the class."""
    servers: dict[str, McpServer] = {}
    server_tools: dict[str, list[Tool]] = {}
    """The tools that are offered of each server, under its own names for them."""
    scores: bool = False
    """Whether the class's `score` gives the verdict."""
    primary_metric: str | None = None
    """The first key of what `score` returned when `plan` tried it."""
    user_instructions: str | None = None
    """The column that the simulated user is told."""
    timeout: float
    max_episodes: int

    @property
    def label(self) -> str:
        """How messages name the environment."""
        return self.target.rpartition("/")[2] if self.target else ", ".join(self.servers)

    @property
    def offered_tools(self) -> list[Tool]:
        """All tools, as the model sees them."""
        tools = list(self.tools)
        for server, server_tools in self.server_tools.items():
            tools += [{**tool, "name": self.servers[server].prefix + tool["name"]} for tool in server_tools]
        return tools
