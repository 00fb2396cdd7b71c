"""Predicting a run of the function f in the row's `code`: its `output`, or an `input` that leads to it."""

import ast
import re
import warnings
from typing import Literal

from airflow_compass.records import Sample
from airflow_compass.sandbox import Program
from airflow_compass.scoring.base import Attempt, Score
from airflow_compass.scoring.code import CodeScorer, CodeSettings
from airflow_compass.scoring.stated import last_statement

_LONGEST = 5000


class ExecutionSettings(CodeSettings):
    predict: Literal["output", "input"] = "output"


class ExecutionScorer(CodeScorer):
    Settings = ExecutionSettings

    def objection(self, sample: Sample) -> str | None:
        lacking = {"code", "input", "output"} - sample.row.keys()
        return f"the execution scorer needs the column {min(lacking)!r}" if lacking else None

    def right_reply(self, sample: Sample) -> str:
        return f"assert f({sample.row['input']}) == {sample.row['output']}"

    def prepare(self, attempt: Attempt) -> tuple[str, Program] | Score:
        row, wants_output = attempt.sample.row, self.settings.predict == "output"
        expression = _expression(attempt.reply.text, wants_output=wants_output)
        if expression is None:
            return Score()
        answer = ast.unparse(expression)
        calls = [node for node in ast.walk(expression) if isinstance(node, ast.Call) and ast.unparse(node.func) == "f"]
        # Calling f would compute the output, and naming the output would skip the input.
        if bool(calls) if wants_output else expression not in calls:
            return Score(answer, {"pass@1": 0.0})
        if wants_output:
            try:
                return Score(answer, {"pass@1": float(ast.literal_eval(expression) == ast.literal_eval(row["output"]))})
            except (ValueError, TypeError, SyntaxError):
                pass
        return answer, Program("python", (row["code"], f"assert ({row['output']}) == ({answer})"))


def _expression(reply: str, *, wants_output: bool) -> ast.expr | None:
    tagged = re.findall(r"\[ANSWER\](.*?)(?:\[/ANSWER\]|\Z)", reply, re.S)
    text = (tagged[-1] if tagged else reply.partition("[/ANSWER]")[0]).strip()
    asserted = re.findall(r"\bassert (f\(.*)", text)
    stated = last_statement(text)
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("```")]
    for candidate in (*asserted[-1:], *(stated or ())[1:], "\n".join(lines), *lines[:1]):
        node = _parsed(candidate.strip().strip("`")) or _parsed(candidate.strip("`*. "))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq) and isinstance(node.left, ast.Call):
            return node.comparators[0] if wants_output else node.left
        if node:
            return node
    return None


def _parsed(text: str) -> ast.expr | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            node = ast.parse(text[:_LONGEST], mode="eval").body
            ast.unparse(node)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return node
