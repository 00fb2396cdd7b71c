"""The section of a spec that says which files a run writes in OpenCompass's formats."""

import ast
import operator
from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from airflow_compass.spec.base import Section, Text

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {"min": min, "max": max, "abs": abs}
# A score on which a transform is tried. It is not round, so that it is unlikely to be a divisor's zero.
_TRIAL_SCORE = 37.3


def apply_transform(expression: str, score: float) -> float:
    """Return the value of an arithmetic expression in which `x` is a score. No code is executed.

    Raises:
        SyntaxError: If the expression holds anything but `x`, numbers, operators, `min`, `max` and `abs`.
    """

    def evaluate(node: ast.expr) -> float:
        match node:
            case ast.Name(id="x"):
                return score
            case ast.Constant(value=int() | float() as number):
                return float(number)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](evaluate(left), evaluate(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](evaluate(operand))
            case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(evaluate, arguments))
        raise SyntaxError

    return float(evaluate(ast.parse(expression.strip(), mode="eval").body))


def _require_arithmetic(expression: str) -> str:
    try:
        apply_transform(expression, _TRIAL_SCORE)
    except (SyntaxError, TypeError, ArithmeticError, RecursionError):
        raise ValueError(f"{expression!r} is not arithmetic on x. Use numbers, + - * / **, min, max and abs") from None
    return expression


class SummaryGroup(Section):
    """A row of the summary files that is computed from other rows."""

    name: Text
    """The name of the new row."""
    subsets: list[Text] | list[tuple[Text, Text]] = Field(min_length=1)
    """The rows that it is computed from: their names, or pairs of a name and a metric."""
    metric: Text | None = None
    """What the aggregate is called."""
    weights: dict[str, Annotated[float, Field(ge=0)]] = {}
    """The weight of each row, by its name or by name@metric."""
    transforms: dict[str, Annotated[str, AfterValidator(_require_arithmetic)]] = {}
    """By a row's name, an expression in x that is applied to its score first."""
    sum: bool = False
    """Whether the aggregate is the sum of the scores."""
    std: bool = False
    """Whether the aggregate is their standard deviation."""
    harmonic_mean: bool = False
    """Whether the aggregate is their harmonic mean."""

    @model_validator(mode="after")
    def _require_a_weight_for_each_row(self) -> Self:
        if not self.weights:
            return self
        for member in self.subsets:
            name = member if isinstance(member, str) else member[0]
            if not any(name in (key, key.rpartition("@")[0]) for key in self.weights):
                raise ValueError(f"the group {self.name!r} has weights, but none for {name!r}")
        return self


class Summarizer(Section):
    """The rows of the summary files, as OpenCompass's default summarizer takes them."""

    dataset_abbrs: list[str | tuple[str, str]] | None = None
    """The rows to show: a name, or a name and a metric. Default: all."""
    summary_groups: list[SummaryGroup] = []
    """Further rows, which are computed from other rows."""

    @model_validator(mode="before")
    @classmethod
    def _drop_opencompass_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        class_path = str(data.get("type") or "DefaultSummarizer")
        class_name = class_path.rpartition(".")[2]
        if class_name != "DefaultSummarizer":
            raise ValueError(f"the summarizer {class_name} is not supported. Use dataset_abbrs and summary_groups")
        # OpenCompass no longer reads prompt_db either.
        return {key: value for key, value in data.items() if key not in ("type", "prompt_db")}


class Outputs(Section):
    """The files in OpenCompass's formats. None of this changes a score."""

    predictions: bool = True
    """Write predictions/."""
    details: bool = True
    """List each sample in results/."""
    lengths: bool = False
    """Add the numbers of tokens to predictions/."""
    extract_rate: bool = False
    """Add the percentage of replies that hold an answer to results/."""
    parts: int = Field(1, ge=1)
    """Cut a dataset's predictions into up to this many files, of at least 16 samples."""
    repeat_analysis: bool = False
    """List the replies that repeat themselves, in summary/."""
    summarizer: Summarizer = Summarizer()
    """The rows of the summary files."""
    station: Text | None = None
    """A folder or URL that gets a copy of each complete result."""
    station_overwrite: bool = False
    """Replace a result that the station already holds."""

    @model_validator(mode="after")
    def _require_predictions_where_needed(self) -> Self:
        if not self.predictions and (self.lengths or self.repeat_analysis or self.station):
            raise ValueError("lengths, repeat_analysis and station need the predictions. Remove predictions: false")
        return self
