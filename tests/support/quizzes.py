"""Runs whose results are given as strings: + is right, - is wrong, ? is unanswered and ! has failed."""

import json

REPLIES = {"+": "1", "-": "2", "?": "no idea"}


def results(right=0, wrong=0):
    return "+" * right + "-" * wrong


def quiz_spec(project, models, dataset=None, model_keys=None, **spec):
    """Write the datasets and recorded replies that give these results, and return their spec.

    `models` maps each model to its results on the dataset `quiz`, or to a mapping of results by dataset. `dataset`
    holds further keys for every dataset, and `model_keys` further keys by model.
    """
    model_keys = model_keys or {}
    dataset_sizes = {}
    model_specs = []
    for model, marks in models.items():
        marks_by_dataset = {"quiz": marks} if isinstance(marks, str) else marks
        for name, dataset_marks in marks_by_dataset.items():
            dataset_sizes[name] = len(dataset_marks)
        model_specs.append(_recorded_model(project, model, marks_by_dataset) | model_keys.get(model, {}))
    dataset_specs = [_quiz_dataset(project, name, size) | (dataset or {}) for name, size in dataset_sizes.items()]
    return {"models": model_specs, "datasets": dataset_specs, **spec}


def _quiz_dataset(project, name, size):
    rows = [{"question": f"{name} question {number}", "answer": 1} for number in range(size)]
    return {"name": name, "path": project.jsonl(f"{name}.jsonl", rows).name}


def _recorded_model(project, name, marks_by_dataset):
    lines = [
        {"dataset": dataset, "index": index, "response": REPLIES[mark]}
        for dataset, marks in marks_by_dataset.items()
        for index, mark in enumerate(marks)
        if mark != "!"
    ]
    path = project.jsonl(f"{name}.replies.jsonl", lines)
    return {"name": name, "backend": "recorded", "model": path.name, "datasets": list(marks_by_dataset)}


def run_quiz(project, models, *flags, **spec):
    return project.run(*flags, **quiz_spec(project, models, **spec))


def decision_of(result):
    return json.loads((result.folder / "summary/gate.json").read_text())
