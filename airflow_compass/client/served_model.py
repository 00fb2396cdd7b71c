"""Noticing that another model has come to stand behind a server's name."""

from airflow_compass.errors import ModelError
from airflow_compass.records import PlannedModel, Reply


class ServedModel:
    """The model that a shard's first reply named, be it cached or new. No other model's reply is cached beside it."""

    def __init__(self, model: PlannedModel) -> None:
        self._model = model
        self._name: str | None = None
        self._change: str | None = None

    def note_cached(self, reply: Reply) -> None:
        self._name = self._name or reply.served_model

    def checked(self, reply: Reply) -> Reply:
        """Return a new reply as it is, or a failure in its place if it is another model's."""
        self._name = self._name or reply.served_model
        if reply.served_model in (None, self._name):
            return reply
        self._change = (
            f"Model {self._model.spec.name!r}: the server answered as {self._name!r} and now as "
            f"{reply.served_model!r}, and replies of two models make no score. Have it serve {self._name!r} again, "
            "or evaluate the new one under a new revision."
        )
        return Reply(error=self._change, retryable=False, run=reply.run)

    def require_unchanged(self) -> None:
        """Raise a `ModelError` if any reply was another model's."""
        if self._change:
            raise ModelError(self._change)
