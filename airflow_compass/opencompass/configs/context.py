"""The state that is shared while one config's datasets are translated."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.opencompass.configs.think_markers import Markers, strips_reasoning, take_markers


@dataclass
class TranslationContext:
    """Where the config lies, and what its datasets turn out to need from the rest of the run."""

    folder: Path
    notices: list[str] = field(default_factory=list)
    """Warnings for the user, about what is done differently here."""
    judge: Mapping[str, Any] | None = field(default=None, repr=False)
    """The judge's model, as the config has it."""
    turn_by_turn_datasets: list[str] = field(default_factory=list)
    """The datasets whose messages OpenCompass sends as they are, whatever the model's meta_template."""
    markers: list[Markers] = field(default_factory=list)
    """The markers of reasoning that the datasets' postprocessors name. Here they belong to the models."""

    def take_postprocessor(self, section: ConfigSection) -> str:
        """Take a dataset's or an evaluator's `pred_postprocessor`, and return its type if a scorer must do its work."""
        postprocessor = section.take_section("pred_postprocessor")
        postprocessor_type = postprocessor.take_type()
        if not strips_reasoning(postprocessor_type):
            return postprocessor_type
        if markers := take_markers(postprocessor):
            self.markers.append(markers)
        return ""

    def set_judge(self, judge: Mapping[str, Any], named_in: ConfigSection) -> None:
        """Note the run's judge, and raise if the config has already named another."""
        if self.judge not in (None, judge):
            raise named_in.error("a run has one judge, and this is another. Give all datasets the same judge_cfg.")
        self.judge = judge
