"""Predicting a run of the function f in the row's `code`: its `output`, or an `input` that leads to it."""

import ast
import contextlib
from typing import Literal

from airflow_compass.records import Sample
from airflow_compass.sandbox import Program
from airflow_compass.scoring.answers.predictions import extract_prediction
from airflow_compass.scoring.answers.programs import Solution
from airflow_compass.scoring.answers.python_source import without_function
from airflow_compass.scoring.base import Attempt, Score
from airflow_compass.scoring.code import PASSED, CodeScorer, CodeSettings


class ExecutionSettings(CodeSettings):
    predict: Literal["output", "input"] = "output"


class ExecutionScorer(CodeScorer):
    """Checks a prediction by running it in the sandbox, unless it is a literal that can simply be compared."""

    VERSION = 2
    Settings = ExecutionSettings
    settings: ExecutionSettings

    def objection(self, sample: Sample) -> str | None:
        missing = {"code", "input", "output"} - sample.row.keys()
        return f"the execution scorer needs the column {min(missing)!r}" if missing else None

    def right_reply(self, sample: Sample) -> str:
        return f"assert f({sample.row['input']}) == {sample.row['output']}"

    def answer_form(self, sample: Sample) -> None:
        return None

    def tests_of(self, sample: Sample) -> list[str]:
        return []

    def prepare(self, attempt: Attempt) -> Solution | Score:
        row, of_output = attempt.sample.row, self.settings.predict == "output"
        prediction = extract_prediction(attempt.reply.text, of_output=of_output)
        if prediction is None:
            return Score()
        answer = ast.unparse(prediction)
        if of_output:
            with contextlib.suppress(ValueError, TypeError, SyntaxError):
                return Score(answer, {PASSED: float(ast.literal_eval(prediction) == ast.literal_eval(row["output"]))})
            return _output_trial(answer, row["code"], row["output"])
        if not isinstance(prediction, ast.Call) or ast.unparse(prediction.func) != "f":
            # Naming the output would pass without giving any input.
            return Score(answer, {PASSED: 0.0})
        # The model's process only makes the arguments. It is the tests that call f, so the model cannot replace it.
        maker = f"_predicted = (lambda *arguments, **keywords: (arguments, keywords)){answer.removeprefix('f')}"
        test = f"arguments, keywords = _predicted\nassert ({row['output']}) == f(*arguments, **keywords)"
        return Solution(answer, Program("python", ("f = None", maker), (test,), setup=row["code"]))


def _output_trial(answer: str, code: str, output: str) -> Solution:
    """Return the program that compares an expression with the output.

    The expression may use all of the row's code but f, which would compute the output in place of predicting it.
    """
    setup = without_function(code, "f")
    return Solution(
        answer, Program("python", (f"_predicted = {answer}",), (f"assert ({output}) == _predicted",), setup)
    )
