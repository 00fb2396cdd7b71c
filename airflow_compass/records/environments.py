"""An environment as `plan` has pinned it."""

from typing import Any

from airflow_compass.records.base import Record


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
    needs_user: bool = False
    """Whether it asks the spec's simulated user."""
    user: str | None = None
    """The digest of that user's fingerprint and generation settings."""

    @property
    def identity(self) -> tuple[object, ...]:
        """Its part of a dataset's protocol."""
        return self.kind, self.version, self.max_steps, self.user
