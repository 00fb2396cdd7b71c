"""lm-evaluation-harness's tasks: their requests, and their verdicts on replies."""

import difflib
import hashlib
import json
import os
import random
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
from lm_eval.api.metrics import mean
from lm_eval.models.utils import normalize_gen_kwargs
from lm_eval.tasks import TaskManager

# The harness's own defaults.
_SEED, _OTHER_SEED, _MAX_TOKENS = 0, 1234, 256
_METHODS = {"generate_until": "gen", "multiple_choice": "loglikelihood", "loglikelihood": "loglikelihood"}
_SCORING = ("metric_list", "filter_list", "process_results", "doc_to_target", "doc_to_choice")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def ask(target: str, subsets: list[str] | None, limit: int | None, shots: int | None) -> dict[str, Any]:
    tasks, groups = _load(target)
    parts = [_part(name, task, limit, shots) for name, task in tasks.items() if name in (subsets or tasks)]
    by_size = {own.weight_by_size for group in groups for own in group.aggregate_metric_list or ()}
    average = "samples" if by_size == {True} else "subsets"
    return {"parts": parts, "subsets": list(tasks), "average": average, "max_tokens": _MAX_TOKENS}


def score(target: str, metrics: list[str], batches: list[dict[str, Any]]) -> dict[str, Any]:
    tasks, _ = _load(target)
    results = []
    for batch in batches:
        task, replies = tasks[batch["subset"] or next(iter(tasks))], batch["replies"]
        documents = _requests(task, max(reply["index"] for reply in replies) + 1, shots=0, chat=False)
        chosen = [documents[reply["index"]] for reply in replies]
        key = _keyer(task)
        if any(key(own[0].doc) != reply["row"]["key"] for own, reply in zip(chosen, replies, strict=True)):
            sys.exit(f"the data or the definition of {task.task_name} has changed since plan. Plan again.")
        results.append(
            [
                {"extracted": extracted, "values": {name: values[name] for name in metrics}}
                for extracted, values in _verdicts(task, chosen, replies, metrics[0])
            ]
        )
    return {"batches": results}


def _load(target: str) -> tuple[dict[str, Any], list[Any]]:
    random.seed(_SEED)
    np.random.seed(_OTHER_SEED)
    if target.endswith(".yaml"):
        # Indexing the bundled tasks takes seconds, and only a group can name them.
        is_group = bool(re.search(r"^group:", Path(target).read_text("utf-8"), re.MULTILINE))
        manager = TaskManager(include_path=Path(target).parent if is_group else None, include_defaults=is_group)
    else:
        folders = [own for own in os.environ.get("COMPASS_LM_EVAL_TASKS", "").split(os.pathsep) if own]
        manager = TaskManager(include_path=folders)
        if target not in manager.all_tasks:
            close = difflib.get_close_matches(target, manager.all_tasks, n=1)
            sys.exit(f"lm_eval has no task {target!r}." + "".join(f" Did you mean {own!r}?" for own in close))
    loaded = manager.load([target])
    return loaded["tasks"], list(loaded["groups"].values())


def _part(name: str, task: Any, limit: int | None, shots: int | None) -> dict[str, Any]:
    _require_supported(name, task)
    own_shots = task.get_config("num_fewshot")
    if shots and own_shots == 0:
        sys.exit(f"{name} fixes its number of examples at 0. Remove shots.")
    shots = (own_shots or 0) if shots is None else shots
    chats = [_wording(own, chat=True) for own in _requests(task, limit, shots, chat=True)]
    documents, key = _requests(task, limit, shots, chat=False), _keyer(task)
    samples = [
        {
            "base": _wording(own, chat=False),
            "chat": chat,
            "reference": task.doc_to_text(own[0].doc) if task.multiple_input else task.doc_to_target(own[0].doc),
            "row": {"key": key(own[0].doc)},
        }
        for own, chat in zip(documents, chats, strict=True)
    ]
    method = _METHODS[task.OUTPUT_TYPE]
    metrics, others = _metrics(task, documents[0])
    generation = _generation(name, documents) if method == "gen" else {}
    part = {"name": name, "method": method, "generation": generation, "samples": samples}
    return part | {"metrics": metrics, "left_out": others}


def _require_supported(name: str, task: Any) -> None:
    refusals = {
        "runs the model's code without a sandbox": getattr(task, "UNSAFE_CODE", False),
        "has images or sound": getattr(task, "MULTIMODAL", False),
        f"is of the type {task.OUTPUT_TYPE}": task.OUTPUT_TYPE not in _METHODS,
        "scores several replies together": (task.get_config("repeats") or 1) > 1,
    }
    for problem, holds in refusals.items():
        if holds:
            sys.exit(f"{name} {problem}, which the bridge does not support.")


def _requests(task: Any, limit: int | None, shots: int, *, chat: bool) -> list[list[Any]]:
    """Those of each document. A chat's context is its messages, as JSON."""
    task.set_config(key="num_fewshot", value=shots)
    task.set_fewshot_seed(seed=_OTHER_SEED)
    state = random.getstate()
    task.build_all_requests(
        limit=limit,
        apply_chat_template=chat,
        fewshot_as_multiturn=True,
        chat_template=(lambda messages, **_: json.dumps(messages)) if chat else None,
    )
    # A task that draws at random must draw the same for both kinds of model.
    if chat:
        random.setstate(state)
    documents: dict[int, list[Any]] = {}
    for request in task.instances:
        documents.setdefault(request.doc_id, []).append(request)
    return list(documents.values())


def _wording(requests: list[Any], *, chat: bool) -> dict[str, Any]:
    name, kinds = requests[0].task_name, [request.request_type for request in requests]
    if "generate_until" in kinds and len(kinds) > 1:
        sys.exit(f"{name} asks several things for one sample, which the bridge does not support.")
    if not all(request.args[0] for request in requests):
        sys.exit(f"{name} scores texts without a context, which the bridge does not support.")
    contexts = [_messages(request.args[0], chat=chat) for request in requests]
    if any(own[:-1] != contexts[0][:-1] for own in contexts):
        sys.exit(f"{name} has options that differ before their last message, which the bridge does not support.")
    differ = any(own != contexts[0] for own in contexts)
    return {
        "question": contexts[0],
        "contexts": [own[-1]["content"] for own in contexts] if differ else [],
        "continuations": [request.args[1] for request in requests if request.request_type == "loglikelihood"],
    }


def _messages(context: str, *, chat: bool) -> list[dict[str, str]]:
    # A task with Python of its own may build its context without the chat template.
    if chat and context.startswith('[{"role"'):
        return list(json.loads(context))
    return [{"role": "user", "content": context}]


def _generation(name: str, documents: list[list[Any]]) -> dict[str, Any]:
    given = documents[0][0].args[1]
    if any(own[0].args[1] != given for own in documents):
        sys.exit(f"{name} sets generation sample by sample, which the bridge does not support.")
    settings = dict(normalize_gen_kwargs(given, 0))
    generation = {"max_tokens": settings.pop("max_gen_toks") or None, "stop": list(filter(None, settings.pop("until")))}
    sampling = {key: settings.pop(key, None) for key in ("temperature", "top_p", "top_k")}
    if settings.pop("do_sample"):
        generation |= sampling | {"temperature": sampling["temperature"] or 1.0}
    if unknown := [key for key, value in settings.items() if value not in (None, 1)]:
        sys.exit(f"{name} generates with {', '.join(unknown)}, which the bridge does not support.")
    return generation


def _metrics(task: Any, requests: list[Any]) -> tuple[list[str], list[str]]:
    """Those that are a mean of the samples' values, higher being better, and the others."""
    trial = {"text": "1", "options": [{"logprob": -1.0 - at, "greedy": None} for at in range(len(requests))]}
    if len(requests) == 1:
        trial["options"] = [{"logprob": -1.0, "greedy": False}]
    [(_, values)] = _verdicts(task, [requests], [trial], None)
    usable = []
    for name, value in values.items():
        metric = name.partition(":")[0]
        averaged = task.aggregation().get(metric, mean) is mean and task.higher_is_better().get(metric) is not False
        # Our engine tells whether a continuation is the greedy one only where it has no rivals.
        needs_greedy = metric == "exact_match" and len(requests) > 1
        if averaged and not needs_greedy and isinstance(value, (int, float, np.number, np.bool_)):
            usable.append(name)
    return usable, [name for name in values if name not in usable]


def _verdicts(
    task: Any, documents: list[list[Any]], replies: list[dict[str, Any]], primary: str | None
) -> list[tuple[str | None, dict[str, Any]]]:
    for requests, reply in zip(documents, replies, strict=True):
        for position, request in enumerate(requests):
            if request.request_type == "generate_until":
                request.resps = [reply["text"]]
            else:
                option = reply["options"][position]
                request.resps = [(option["logprob"], bool(option["greedy"]))]
    task._instances = [request for requests in documents for request in requests]
    task.apply_filters()
    verdicts = []
    for requests in documents:
        filters, extracted = requests[0].filtered_resps, None
        values: dict[str, Any] = {}
        for name in filters:
            results = [request.filtered_resps[name] for request in requests]
            ending = f":{name}" if len(filters) > 1 else ""
            own = {metric + ending: value for metric, value in task.process_results(requests[0].doc, results).items()}
            values |= own
            if primary in own and requests[0].request_type == "generate_until":
                extracted = str(results[0])
            elif primary == "acc" and len(results) > 1:
                extracted = str(np.argmax([result[0] for result in results]))
        verdicts.append((extracted, values))
    return verdicts


def _keyer(task: Any) -> Any:
    """Digests a document together with how it is scored."""
    config = task.dump_config()
    scoring = _ADDRESS.sub("", json.dumps([config.get(key) for key in _SCORING], sort_keys=True, default=str))
    return lambda doc: hashlib.sha256(json.dumps([scoring, doc], sort_keys=True, default=str).encode()).hexdigest()[:32]
