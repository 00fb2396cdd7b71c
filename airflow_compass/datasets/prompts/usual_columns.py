"""The names that columns usually have, and where other tools' files nest them."""

import re
from collections.abc import Iterable, Iterator, Sequence

from airflow_compass.datasets.nested import contains_path, is_empty, parse_cell
from airflow_compass.datasets.rows import Columns, Row, column_key

QUESTION_COLUMNS = ("question", "prompt", "problem", "input", "query", "问题", "题目", "user_input", "inputs")
INSTRUCTION_COLUMNS = ("instruction", "instructions")
SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")
HISTORY_COLUMNS = ("history", "chat_history")
CONTEXT_COLUMNS = ("context", "passage")
PASSAGES_COLUMNS = (
    *("contexts", "retrieved_contexts", "retrieval_context", "passages"),
    *("document", "documents", "article", "paragraph", "story"),
)
CONVERSATION_COLUMNS = ("messages", "conversations", "conversation", "turns")
OPTIONS_COLUMNS = ("choices", "options")
IMAGE_COLUMNS = ("image", "images", "image_path", "image_url")

ANSWER_COLUMNS = ("answer", "reference", "target", "gold", "label", "expected", "output", "答案")
"""The references' names that a catalog entry need not state. Some have other meanings too."""
TRUTH_COLUMNS = (
    *("ground_truth", "ground_truths", "expected_output", "expected_answer", "expected_response", "ideal"),
    *("correct_answer", "gold_answer", "golden_answer", "golden_answers", "reference_answer", "reference_output"),
    *("ideal_answer", "answer_key"),
)
"""The commonest names that can only mean the reference. `column_words` knows others by their words."""
REFERENCE_COLUMNS = (*ANSWER_COLUMNS, *TRUTH_COLUMNS, "answers", "targets", "outputs")
CALL_COLUMNS = (
    *("expected_calls", "expected_call", "expected_tool_calls", "expected_tool_call", "expected_function_calls"),
    *("reference_calls", "reference_tool_calls", "tool_calls", "tool_call", "function_calls", "calls"),
)
"""Further names of the references in a file with tools."""

# Objects whose fields are a row's inputs (LangSmith, promptfoo), its references, or its columns (OpenAI's Evals API).
_INPUT_OBJECTS = ("inputs", "vars")
_OUTPUT_OBJECTS = ("outputs", "reference_outputs")
_ROW_OBJECTS = ("item",)
_INPUT_PREFIX = re.compile(r"inputs?[_. ](?P<field>.+)", re.I)
_OUTPUT_PREFIX = re.compile(r"(?:reference[_ ])?outputs?[_. ](?P<field>.+)", re.I)
# Logs have columns such as input_tokens and output_length, which only describe a text.
_MEASURE = re.compile(r"[_. ](?:tokens?|count|ids|len|length|size|cost|price|type)\Z", re.I)


class UsualColumns(Columns):
    """The columns of a user's file. A nested field that stands for a column is found by its own name too.

    Args:
        rows: The file's rows.
        ignored: The spec's `ignore_columns`, which `detect` passes over.

    Attributes:
        inputs: The path of each field that the file declares to be an input, by the field's name.
        outputs: The same for the fields that it declares to be references.
    """

    def __init__(self, rows: Sequence[Row], ignored: Iterable[str] = ()) -> None:
        super().__init__(rows, rows[0].file)
        self._unpacked: set[str] = set()
        self._aliases: dict[str, str] = {}
        self.inputs = self._unpack(_INPUT_OBJECTS)
        self.outputs = self._unpack(_OUTPUT_OBJECTS)
        if not self.inputs and not self.outputs and not self.find(*QUESTION_COLUMNS, *CONVERSATION_COLUMNS):
            inputs, outputs = self._with_prefix(_INPUT_PREFIX), self._with_prefix(_OUTPUT_PREFIX)
            if inputs and outputs:
                self.inputs, self.outputs = inputs, outputs
        fields = self._unpack(_ROW_OBJECTS) | self._unpack_stem() | self.inputs
        self._aliases = {column_key(field): path for field, path in fields.items()}
        self._ignored = [self.require(name, "ignore_columns") for name in ignored]
        self.inputs = {field: path for field, path in self.inputs.items() if not self.is_ignored(path)}
        self.outputs = {field: path for field, path in self.outputs.items() if not self.is_ignored(path)}

    def find(self, *candidates: str) -> str | None:
        for candidate in candidates:
            column = super().find(candidate)
            if column is None or column in self._unpacked:
                column = self._aliases.get(column_key(candidate), column)
            if column:
                return column
        return None

    def detect_all(self, *candidates: str) -> Iterator[str]:
        for column in super().detect_all(*candidates):
            if column not in self._unpacked and not self.is_ignored(column):
                yield column

    def other_than_inputs(self) -> list[str]:
        """Return the columns, and the fields that stand for columns, less the ignored ones and the declared inputs."""
        paths = dict.fromkeys([*self.names, *self._aliases.values(), *self.outputs.values()])
        left_out = {*self._unpacked, *self.inputs.values()}
        return [path for path in paths if path not in left_out and not self.is_ignored(path)]

    def is_ignored(self, column: str) -> bool:
        """Tell whether the spec's `ignore_columns` names the column, or the object that holds it."""
        return any(contains_path(ignored, column) for ignored in self._ignored)

    def is_filled(self, column: str) -> bool:
        """Tell whether any row has something in the column."""
        return not all(is_empty(row.peek(column)) for row in self.rows)

    def _unpack(self, objects: Iterable[str]) -> dict[str, str]:
        """Return the path of each field of those of the columns that hold objects."""
        paths: dict[str, str] = {}
        for column in filter(None, map(self.find, objects)):
            if isinstance(parse_cell(self.rows[0].peek(column)), dict):
                self._unpacked.add(column)
                for field in self.fields_of(column):
                    # Two objects may have a field of one name. Neither must hide the other.
                    path = f"{column}.{field}"
                    paths[path if field in paths else field] = path
        return paths

    def _unpack_stem(self) -> dict[str, str]:
        """Return the fields of ARC's {"question": {"stem": ..., "choices": ...}}."""
        stem = self.find("question.stem")
        return self._unpack(["question"]) | {"question": stem} if stem else {}

    def _with_prefix(self, prefix: re.Pattern[str]) -> dict[str, str]:
        names = [name for name in self.names if not _MEASURE.search(name)]
        return {match["field"]: name for name in names if (match := prefix.fullmatch(name))}


def is_among(name: str, names: Iterable[str]) -> bool:
    """Tell whether a column's name is one of some names, whatever its case or spacing."""
    return column_key(name) in map(column_key, names)
