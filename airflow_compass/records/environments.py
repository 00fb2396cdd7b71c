"""An environment as `plan` has pinned it."""

from typing import Any, Literal

from airflow_compass.records.base import Record

Role = Literal["user", "judge"]
"""A key of the spec that names a model which an environment may ask, beside the evaluated one."""


class PlannedEnvironment(Record):
    """What plays a dataset's samples with a model, step by step."""

    kind: str
    """Its name in `environments.registry`."""
    settings: dict[str, Any] = {}
    """All that it needs to be opened on another machine. They hold no secret."""
    version: str
    """Changes whenever an episode or its scores could. Settings that matter are part of it, and paths are not."""
    source: str | None = None
    """The text of a user's file, which a pod could not otherwise see."""
    max_steps: int
    """The most replies that the model gives in one episode."""
    subsets: list[str] = []
    """The subsets that it plays, if not all. The others are asked as they would be without it."""
    offers_tools: bool = True
    """Whether the model must be able to call tools."""
    needs_user: bool = False
    """Whether it asks the spec's simulated user."""
    user: str | None = None
    """The digest of that user's fingerprint and generation settings."""
    needs_judge: bool = False
    """Whether it asks the spec's judge."""
    judge: str | None = None
    """As `user`, for that judge."""

    @property
    def identity(self) -> tuple[object, ...]:
        """Its part of a dataset's protocol."""
        return self.kind, self.version, self.max_steps, self.user, self.judge

    @property
    def roles(self) -> list[Role]:
        """The models that it asks beside the evaluated one."""
        needs: dict[Role, bool] = {"user": self.needs_user, "judge": self.needs_judge}
        return [role for role, is_needed in needs.items() if is_needed]

    def plays(self, subset: str | None) -> bool:
        return not self.subsets or subset in self.subsets
