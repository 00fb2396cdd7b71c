"""One experiment that both OpenCompass and compass can run, and what must then be the same in their run folders."""

import json
import re
from pathlib import Path

RECORDED_OUTPUTS = Path(__file__).parents[1] / "data/opencompass_outputs.json"
FLAGS = ["--debug", "--max-num-workers", "2", "--station-path", "station", "--analysis-repeat", "-w", "work"]

_CONFIG = """
from opencompass.models import OpenAISDK

api = dict(type=OpenAISDK, path="fake", key="none", tokenizer_path={tokenizer!r}, max_out_len=64, temperature=0)
api.update(query_per_second=1000, batch_size=8)
turns = dict(round=[dict(role="HUMAN", api_role="HUMAN"), dict(role="BOT", api_role="BOT", generate=True)])
models = [
    dict(api, abbr="turns", openai_api_base={right_url!r}, meta_template=turns),
    dict(api, abbr="flat", openai_api_base={off_by_one_url!r}),
]
datasets = [
    dict(path="mcq.jsonl"),
    dict(path="qa.csv"),
    dict(path="worded.jsonl"),
    dict(path="mcq.jsonl", abbr="rotated", data_type="circular-mcq"),
]
summarizer = dict(
    summary_groups=[
        dict(name="mean", subsets=[["mcq", "accuracy"], ["qa", "accuracy"]]),
        dict(name="weighted", subsets=[["mcq", "accuracy"], ["qa", "accuracy"]], weights=dict(mcq=3, qa=1)),
        dict(name="spread", subsets=[["mcq", "accuracy"], ["qa", "accuracy"]], std=True, transforms=dict(qa="100-x")),
        dict(name="total", subsets=["mcq", "worded_in_meta"], sum=True),
    ]
)
"""
_META = {
    "abbr": "worded_in_meta",
    "human_prompt": "{question}\n(A) {A} (B) {B} (C) {C} (D) {D}",
    "bot_prompt": "So: {answer}",
    "test_range": "[:4]",
}


def write_experiment(folder, right_url, off_by_one_url, tokenizer="unused"):
    """Write the config and its data. The URLs are those of two fake-llm servers, of which one adds wrongly."""
    multiple_choice = "".join(json.dumps(_multiple_choice_row(number)) + "\n" for number in range(5))
    files = {
        "mcq.jsonl": multiple_choice,
        "qa.csv": "question,answer\n" + "".join(_open_question_line(number) for number in range(18)),
        "worded.jsonl": multiple_choice,
        "worded.jsonl.meta.json": json.dumps(_META),
        "config.py": _CONFIG.format(right_url=right_url, off_by_one_url=off_by_one_url, tokenizer=tokenizer),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def _multiple_choice_row(number):
    """Return a sum whose options hold both servers' replies."""
    total = (number + 100) + (number + 7)
    options = [str(total + step) for step in range(4)]
    options = options[number % 4 :] + options[: number % 4]
    # One reference is wrong, and so agrees with the server that is off by one.
    reference = total + 1 if number == 3 else total
    return {
        "question": f"What is {number + 100} + {number + 7}?",
        **dict(zip("ABCD", options, strict=True)),
        "answer": "ABCD"[options.index(str(reference))],
    }


def _open_question_line(number):
    # Every sixth reference is off by one.
    reference = number + 6 if number % 6 == 0 else number + 5
    return f"Et {number} + 5 ça fait?,The answer is {reference}.\n"


def comparable_outputs(folder):
    """Return what a script could read of the experiment's one run, by file name. Times and versions are masked."""
    [run] = (folder / "work").glob("2*")
    outputs = {}
    for file in sorted([*run.glob("predictions/*/*.json"), *run.glob("results/*/*.json"), *run.glob("summary/*_2*")]):
        name = str(file.relative_to(run)).replace(run.name, "TIME")
        outputs[name] = _mask(name, file.read_text(encoding="utf-8").replace(run.name, "TIME"))
    for file in sorted(folder.glob("station/*/*.json")):
        entry = json.loads(file.read_text(encoding="utf-8"))
        # OpenCompass joins the parts in the order in which the disk lists them.
        predictions = sorted(entry["predictions"], key=json.dumps)
        results = json.loads((run / f"results/{file.stem}/{file.parent.name}.json").read_bytes())
        has_same_results = entry["results"] == results
        outputs[str(file.relative_to(folder))] = [list(entry), list(entry["cfg"]), predictions, has_same_results]
    return outputs


def _mask(name, text):
    """Return a file's content without the parts in which the two tools are known to differ."""
    if "repeat_analysis" in name:
        return _only_keys(json.loads(text))
    if name.endswith(".json"):
        # For a rotation, we show the question with its options.
        text = re.sub(r'(?<="question": \[\n).*', "", text)
        # JSON is compared as text, so that the order of keys, the indentation and the escaping count too.
        return re.sub(r"(?<=: )\d+\.\d+", _nine_decimals, text)
    text = re.sub(r"\d+\.\d{3,}", _nine_decimals, text)
    return re.sub(r"(?<=[ ,])[0-9a-f]{6}(?=[ ,])", "VERSION", text)


def _nine_decimals(match):
    return f"{float(match[0]):.9f}"


def _only_keys(value):
    return {key: _only_keys(item) for key, item in value.items()} if isinstance(value, dict) else None
