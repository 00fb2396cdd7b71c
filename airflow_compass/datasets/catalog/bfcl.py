"""BFCL, version 4: calling the right functions with the right arguments, in one turn or over several."""

from typing import Any

from airflow_compass.datasets.catalog.helpers.bfcl_tools import as_tool
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row
from airflow_compass.scoring.bfcl.arguments import Language

SOURCE = GitHub("ShishirPatil/gorilla", "6ea57973c7a6097fd7c5915698c54c17c5b1b6c8")
FOLDER = "berkeley-function-call-leaderboard/bfcl_eval/data"
SINGLE_TURN = (
    "simple_python",
    "simple_java",
    "simple_javascript",
    "multiple",
    "parallel",
    "parallel_multiple",
    "irrelevance",
    "live_simple",
    "live_multiple",
    "live_parallel",
    "live_parallel_multiple",
    "live_irrelevance",
    "live_relevance",
)
_LANGUAGES: dict[str, Language] = {"simple_java": "java", "simple_javascript": "javascript"}
_WITHOUT_ANSWERS = {"irrelevance": "no_call", "live_irrelevance": "no_call", "live_relevance": "any_call"}
_REFUSED = {
    **dict.fromkeys(
        ("memory", "memory_kv", "memory_vector", "memory_rec_sum"),
        "its questions depend on what the model stored in earlier conversations, and here each sample stands alone",
    ),
    **dict.fromkeys(
        ("web_search", "web_search_base", "web_search_no_snippet"),
        "it searches the live web through a paid service, so two runs would not see the same pages",
    ),
    "format_sensitivity": "it varies a prompt that lists the functions as text, and here they are passed as tools",
}


def _rows(category: str) -> list[Row]:
    questions = SOURCE.rows(f"{FOLDER}/BFCL_v4_{category}.json")
    if category in _WITHOUT_ANSWERS:
        return [row.with_values(category=category) for row in questions]
    answers = {
        row["id"]: row["ground_truth"] for row in SOURCE.rows(f"{FOLDER}/possible_answer/BFCL_v4_{category}.json")
    }
    return [row.with_values(category=category, ground_truth=answers[row["id"]]) for row in questions]


def _sample_fields(row: Row) -> dict[str, Any]:
    language = _LANGUAGES.get(row["category"], "python")
    expects = _WITHOUT_ANSWERS.get(row["category"], "calls")
    calls = [
        {"name": name, "arguments": accepted}
        for call in row.get("ground_truth") or ()
        for name, accepted in call.items()
    ]
    names = {call["name"] for call in calls}
    schemas = {function["name"]: function["parameters"] for function in row["function"] if function["name"] in names}
    [messages] = row["question"]
    return {
        "id": row["id"],
        "question": messages,
        "tools": [as_tool(function, language) for function in row["function"]],
        "reference": None if expects == "any_call" else calls,
        "row": {"expects": expects, "language": language, "schemas": schemas},
    }


ENTRY = Entry(
    name="bfcl",
    title="Berkeley Function Calling Leaderboard v4",
    category="tools",
    licence="Apache-2.0",
    citation="Patil et al. 2025",
    source=SOURCE,
    checked="complete",
    size=3641,
    subsets=SINGLE_TURN,
    default_subsets=SINGLE_TURN,
    refused_subsets=_REFUSED,
    rows=_rows,
    sample_fields=_sample_fields,
    settings={"scorer": "bfcl"},
    # Where no function fits, a model may answer at length by itself.
    max_tokens=lambda category: 2048 if category.endswith("irrelevance") else 1024,
    departure="Its total is the mean of its samples, not the leaderboard's weighted one. Where no function fits, a "
    "malformed call or a reply that is cut off earns nothing.",
    faulty={
        **dict.fromkeys(("simple_java #36", "simple_java #65"), "its list holds values that are read as text"),
        **dict.fromkeys(("live_simple #106", "live_simple #112"), "a needed parameter has no accepted value"),
        **dict.fromkeys(("live_multiple #862", "live_multiple #964"), "a needed parameter is not accepted"),
    },
)
