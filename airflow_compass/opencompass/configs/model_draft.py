"""A spec's model while it is put together from a config's."""

from dataclasses import dataclass, field
from typing import Any

from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.records import Access


@dataclass
class ModelDraft:
    """The keys that have been translated so far, and the config that has the rest. None stands for a key not set."""

    config: ConfigSection
    class_name: str
    spec: dict[str, Any]
    generation: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    access: Access | None = field(default=None, repr=False)
    """Its secrets, if the config holds any."""
    notices: list[str] = field(default_factory=list)

    def notify(self, notice: str) -> None:
        """Note for the user something that is done differently here."""
        self.notices.append(f"Model {self.spec['name']!r}: {notice}")


def meta_template_roles(template: dict[str, Any]) -> list[Any]:
    """Return the entry of each role in a model's meta_template."""
    return [*template.get("round", []), *template.get("reserved_roles", [])]


def adds_text(meta_template: Any) -> bool:
    """Whether a meta_template puts text of its own around the turns, as a chat template does."""
    if not isinstance(meta_template, dict):
        return bool(meta_template)
    parts = [meta_template, *meta_template_roles(meta_template)]
    return any(part.get(key) for part in parts for key in ("begin", "end", "prompt"))
