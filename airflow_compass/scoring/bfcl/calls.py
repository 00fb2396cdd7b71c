"""Whether a reply's calls are those that a BFCL question expects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.records import Sample, ToolCall
from airflow_compass.scoring.bfcl.arguments import OMITTED, Language, Parameter


@dataclass(frozen=True)
class ExpectedCall:
    """One call that a question expects.

    Attributes:
        name: The function's name.
        language: The language in which its arguments are written.
        schema: The function's `parameters`, in BFCL's own type names.
        accepted: For each parameter that may be given, the values that are right.
    """

    name: str
    language: Language
    schema: dict[str, Any]
    accepted: dict[str, list[Any]]

    def has_name(self, name: str) -> bool:
        # Most APIs allow no dot in a name, so recorded calls have underscores.
        return name in (self.name, self.name.replace(".", "_"))

    def needs(self, name: str) -> bool:
        """Whether a parameter must be given."""
        return name in self.schema["required"] or OMITTED not in self.accepted[name]

    def parameter(self, name: str) -> Parameter | None:
        """Return a parameter, or None if no value of it is right."""
        declared = self.schema["properties"].get(name)
        if declared is None or name not in self.accepted:
            return None
        return Parameter(self.language, declared["type"], declared.get("items", {}).get("type"), self.accepted[name])

    def faults(self, arguments: dict[str, Any]) -> list[str]:
        """Return all that is wrong with a call's arguments."""
        names = dict.fromkeys([*self.schema["required"], *self.accepted])
        faults = [f"{name} is missing" for name in names if name not in arguments and self.needs(name)]
        for name, argument in arguments.items():
            parameter = self.parameter(name)
            if fault := parameter.fault(argument) if parameter else "is not expected":
                faults.append(f"{name} {fault}")
        return faults


def expected_calls(sample: Sample) -> list[ExpectedCall]:
    """Return the calls in a single-turn sample's reference."""
    return [
        ExpectedCall(call["name"], sample.row["language"], sample.row["schemas"][call["name"]], call["arguments"])
        for call in sample.reference
    ]


def find_fault(calls: Sequence[ToolCall], expected: Sequence[ExpectedCall]) -> str | None:
    """Return why well-formed calls are not the expected ones in some order, or None if they are."""
    if len(calls) != len(expected):
        return f"It makes {_count_calls(len(calls))}, where the question needs {_count_calls(len(expected))}."
    unmatched = list(calls)
    # As on the leaderboard, each expected call takes the first that fits, even one that a later one would need.
    for wanted in expected:
        faults = {
            position: wanted.faults(call["arguments"])
            for position, call in enumerate(unmatched)
            if wanted.has_name(call["name"])
        }
        if not faults:
            return f"It calls {', '.join(call['name'] for call in unmatched)}, where it should call {wanted.name}."
        nearest = min(faults, key=lambda position: len(faults[position]))
        if faults[nearest]:
            return f"{wanted.name}: {'; '.join(faults[nearest][:3])}."
        del unmatched[nearest]
    return None


def _count_calls(count: int) -> str:
    return {0: "no call", 1: "1 call"}.get(count, f"{count} calls")
