"""Predicting a run of the function f in the row's `code`: its `output`, or an `input` that leads to it."""

import ast
import contextlib
from typing import Literal

from airflow_compass.records import Sample
from airflow_compass.sandbox import Program
from airflow_compass.scoring.answers.predictions import extract_prediction
from airflow_compass.scoring.answers.programs import Solution
from airflow_compass.scoring.base import Attempt, Score
from airflow_compass.scoring.code import PASSED, CodeScorer, CodeSettings


class ExecutionSettings(CodeSettings):
    predict: Literal["output", "input"] = "output"


class ExecutionScorer(CodeScorer):
    """Checks a prediction by running it in the sandbox, unless it is a literal that can simply be compared."""

    Settings = ExecutionSettings
    settings: ExecutionSettings

    def objection(self, sample: Sample) -> str | None:
        missing = {"code", "input", "output"} - sample.row.keys()
        return f"the execution scorer needs the column {min(missing)!r}" if missing else None

    def right_reply(self, sample: Sample) -> str:
        return f"assert f({sample.row['input']}) == {sample.row['output']}"

    def prepare(self, attempt: Attempt) -> Solution | Score:
        row, of_output = attempt.sample.row, self.settings.predict == "output"
        prediction = extract_prediction(attempt.reply.text, of_output=of_output)
        if prediction is None:
            return Score()
        answer = ast.unparse(prediction)
        if of_output:
            # Calling f would compute the output in place of predicting it.
            if any(map(_is_call_of_f, ast.walk(prediction))):
                return Score(answer, {PASSED: 0.0})
            with contextlib.suppress(ValueError, TypeError, SyntaxError):
                return Score(answer, {PASSED: float(ast.literal_eval(prediction) == ast.literal_eval(row["output"]))})
        elif not _is_call_of_f(prediction):
            # Naming the output would pass without giving any input.
            return Score(answer, {PASSED: 0.0})
        return Solution(answer, Program("python", (row["code"], f"assert ({row['output']}) == ({answer})")))


def _is_call_of_f(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "f"
