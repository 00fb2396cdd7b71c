"""OpenCompass's datasets: their prompts, and their evaluators' verdicts on replies."""

import copy
import difflib
import functools
import hashlib
import inspect
import json
import numbers
import os
import random
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import evaluate
import numpy as np
import opencompass
from mmengine.config import Config
from opencompass.models.base import LMTemplateParser
from opencompass.models.base_api import APITemplateParser
from opencompass.models.huggingface_above_v4_33 import _convert_chat_messages, _get_meta_template
from opencompass.registry import ICL_EVALUATORS, ICL_PROMPT_TEMPLATES, ICL_RETRIEVERS, TEXT_POSTPROCESSORS
from opencompass.summarizers.default import METRIC_BLACKLIST, METRIC_WHITELIST
from opencompass.utils import build_dataset_from_cfg, dataset_abbr_from_cfg

_METHODS = {"GenInferencer": "gen", "PPLInferencer": "ppl"}
_API_TURNS = {"round": [{"role": "HUMAN", "api_role": "HUMAN"}, {"role": "BOT", "api_role": "BOT", "generate": True}]}
# Nothing marks such evaluators, so they are told by their source.
_RUNS_CODE = re.compile(
    r"(?<![\w.])exec\(|import subprocess|human_eval|evalplus|check_correctness|gradio_client"
    r"|class (Code|LCB)\w*Evaluator|InternSandbox"
)
_ASKS_A_SERVICE = re.compile(
    r"judge_cfg|llm_evaluator|build_model_from_cfg|MODELS\.build|\bOpenAI(SDK)?\b|ChatCompletionSampler"
    r"|requests\.post|googleapiclient"
)
# The default of its command line.
_MAX_TOKENS = 256
_TRIAL_SAMPLES = 6
# In points. Some evaluators round to two decimals.
_TOLERANCE = 0.011

# Its evaluators load their metric anew at each call, and here each sample is a call.
evaluate.load = functools.cache(evaluate.load)


def ask(target: str, subsets: list[str] | None, limit: int | None, shots: int | None) -> dict[str, Any]:
    if shots is not None:
        sys.exit("OpenCompass's config decides the examples. Remove shots.")
    configs = _configs(target)
    parts = [_part(name, config, limit) for name, config in configs.items() if name in (subsets or configs)]
    return {"parts": parts, "subsets": list(configs), "average": "subsets", "max_tokens": _MAX_TOKENS}


def score(target: str, metrics: list[str], batches: list[dict[str, Any]]) -> dict[str, Any]:
    configs, results = _configs(target), []
    for batch in batches:
        name, replies = batch["subset"] or next(iter(configs)), batch["replies"]
        scoring = _Scoring(name, configs[name], _build(configs[name]))
        positions = [reply["index"] for reply in replies]
        if [scoring.key(position) for position in positions] != [reply["row"]["key"] for reply in replies]:
            sys.exit(f"the data or the config of {name} has changed since plan. Plan again.")
        verdicts, averaged = scoring.verdicts(positions, replies)
        if uneven := [metric for metric in metrics if metric not in averaged]:
            sys.exit(f"the {uneven[0]} of {name} is not the mean of its samples' scores, which the bridge needs.")
        results.append(
            [
                {"extracted": str(extracted), "values": {metric: values[metric] / 100 for metric in metrics}}
                for extracted, values in verdicts
            ]
        )
    return {"batches": results}


def _configs(target: str) -> dict[str, Any]:
    file = Path(target) if target.endswith(".py") else _bundled(target)
    variables = Config.fromfile(str(file))
    lists = [variables["datasets"]] if "datasets" in variables else []
    lists = lists or [value for name, value in variables.items() if name.endswith("_datasets")]
    configs = {dataset_abbr_from_cfg(config): config for own in lists for config in own}
    if not configs:
        sys.exit(f"{file} has no datasets.")
    if untyped := [name for name, config in configs.items() if "type" not in config]:
        sys.exit(f"{untyped[0]} is a custom dataset, which needs no bridge. Run its config itself.")
    return configs


def _bundled(name: str) -> Path:
    root = Path(opencompass.__file__).parent / "configs"
    files = [file for kind in ("datasets", "dataset_collections") for file in sorted((root / kind).rglob("*.py"))]
    for file in files:
        if file.stem.casefold() == name.casefold():
            return file
    close = difflib.get_close_matches(name, [file.stem for file in files], n=1)
    sys.exit(f"OpenCompass has no dataset config {name!r}." + "".join(f" Did you mean {own!r}?" for own in close))


def _build(config: Any) -> Any:
    # Some loaders shuffle without a seed, and scoring must find the rows that were asked.
    random.seed(0)
    np.random.seed(0)
    once = copy.deepcopy(config)
    for key in ("n", "k"):
        once.pop(key, None)
    return build_dataset_from_cfg(once)


def _part(name: str, config: Any, limit: int | None) -> dict[str, Any]:
    inferencer = config["infer_cfg"]["inferencer"]
    kind = _name(inferencer["type"]).rpartition(".")[2]
    if kind not in _METHODS or inferencer.get("multiround"):
        sys.exit(f"{name} needs {kind}{' with multiround' * (kind in _METHODS)}, which the bridge does not support.")
    _require_safe(name, config["eval_cfg"]["evaluator"])
    dataset = _build(config)
    samples = _samples(config, dataset, _METHODS[kind], limit)
    scoring = _Scoring(name, config, dataset)
    for position, sample in enumerate(samples):
        sample["reference"] = scoring.reference(position)
        sample["row"]["key"] = scoring.key(position)
    trials = [_trial(sample, right=position % 2 == 0) for position, sample in enumerate(samples[:_TRIAL_SAMPLES])]
    verdicts, averaged = scoring.verdicts(list(range(len(trials))), trials)
    right, wrong = ([values for _, values in verdicts[start::2]] for start in (0, 1))
    # An error or a distance would be ranked upside down.
    averaged -= {own for own in averaged if wrong and max(one[own] for one in right) < min(one[own] for one in wrong)}
    ranked = sorted(verdicts[0][1], key=lambda own: [*METRIC_WHITELIST, own].index(own))
    generation = {"max_tokens": inferencer.get("max_out_len"), "stop": list(inferencer.get("stopping_criteria") or [])}
    part = {"name": name, "method": _METHODS[kind], "generation": generation, "samples": samples}
    # A few trials cannot show that a metric is a mean, so the others are reported only if the spec asks.
    primary = [metric for metric in ranked[:1] if metric in averaged]
    return part | {
        "metrics": primary,
        "optional": [metric for metric in ranked[1:] if metric in averaged],
        "left_out": [metric for metric in ranked if metric not in primary],
        "min_tokens": inferencer.get("min_out_len"),
        "repeats": config.get("n", 1),
    }


def _require_safe(name: str, evaluator: Any) -> None:
    kind = _resolved(evaluator["type"], ICL_EVALUATORS)
    files = {inspect.getfile(base) for base in kind.__mro__ if base.__module__ not in ("builtins", "abc", "typing")}
    source = " ".join([*evaluator, *(Path(file).read_text("utf-8") for file in files)])
    if _RUNS_CODE.search(source):
        sys.exit(f"{name} is scored by {kind.__name__}, which may run the model's code. The bridge has no sandbox.")
    if _ASKS_A_SERVICE.search(source):
        sys.exit(f"{name} is scored by {kind.__name__}, which may ask a judge. The bridge does not support that.")


def _samples(config: Any, dataset: Any, method: str, limit: int | None) -> list[dict[str, Any]]:
    infer = config["infer_cfg"]
    templates = {
        key: ICL_PROMPT_TEMPLATES.build(infer[key]) if key in infer else None
        for key in ("ice_template", "prompt_template")
    }
    retriever = ICL_RETRIEVERS.build({**infer["retriever"], "dataset": dataset})
    labels = (infer["inferencer"].get("labels") or retriever.get_labels(**templates)) if method == "ppl" else None
    blank = infer["inferencer"].get("gen_field_replace_token", "")
    samples = []
    for position, chosen in enumerate(retriever.retrieve()[:limit]):
        examples = retriever.generate_ice(chosen, ice_template=templates["ice_template"])
        if labels:
            prompts = [retriever.generate_label_prompt(position, examples, label, **templates) for label in labels]
            samples.append({"base": _compared([_text(own, "ppl") for own in prompts]), "row": {"labels": labels}})
        else:
            prompt = retriever.generate_prompt_for_generate_task(position, examples, blank, **templates)
            wordings = {
                "base": [{"role": "user", "content": _text(prompt, "gen")}],
                "chat": _chat(prompt, _get_meta_template(None)),
                "api": _chat(prompt, APITemplateParser(_API_TURNS)),
            }
            samples.append({kind: {"question": own} for kind, own in wordings.items()} | {"row": {}})
    return samples


def _is_raw(prompt: Any) -> bool:
    if not (isinstance(prompt, list) and all(isinstance(turn, dict) and "content" in turn for turn in prompt)):
        return False
    if not all(isinstance(turn["content"], str) for turn in prompt):
        sys.exit("its prompts hold more than text, which the bridge does not support.")
    return True


def _text(prompt: Any, mode: str) -> str:
    if _is_raw(prompt):
        return "\n".join(turn["content"] for turn in prompt)
    return str(LMTemplateParser().parse_template(prompt, mode))


def _chat(prompt: Any, parser: Any) -> list[dict[str, str]]:
    if _is_raw(prompt):
        return [{"role": turn["role"], "content": turn["content"]} for turn in prompt]
    return list(_convert_chat_messages([parser.parse_template(prompt, "gen")])[0])


def _compared(texts: list[str]) -> dict[str, Any]:
    shared = os.path.commonprefix(texts)  # noqa: RUF071
    if not shared.strip():
        question = [{"role": "user", "content": texts[0]}]
        return {"question": question, "contexts": texts, "continuations": [""] * len(texts)}
    return {"question": [{"role": "user", "content": shared}], "continuations": [own[len(shared) :] for own in texts]}


def _trial(sample: dict[str, Any], *, right: bool) -> dict[str, Any]:
    options = [
        {"logprob": -1.0 - ((label == sample["reference"]) != right), "tokens": 1}
        for label in sample["row"].get("labels", ())
    ]
    text = str(sample["reference"]) if right else "There is no telling."
    return {"text": text, "options": options, "prompt": sample["base"]["question"][0]["content"], "row": sample["row"]}


class _Scoring:
    def __init__(self, name: str, config: Any, dataset: Any) -> None:
        self._name, self._config, self._column = name, config["eval_cfg"], config["reader_cfg"]["output_column"]
        self._rows = dataset.test
        if "dataset_postprocessor" in self._config:
            process, column = _postprocessor(self._config["dataset_postprocessor"]), self._column
            self._rows = self._rows.map(lambda row: {column: process(row[column])})
        self._definition = json.dumps(self._config.to_dict(), sort_keys=True, default=_name)

    def key(self, position: int) -> str:
        """Digests a row together with how it is scored."""
        content = json.dumps([self._definition, self._rows[position]], sort_keys=True, default=str)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def reference(self, position: int) -> Any:
        return self._rows[position][self._column] if self._column else None

    def verdicts(self, positions: list[int], replies: list[Any]) -> tuple[list[tuple[Any, dict[str, float]]], set[str]]:
        """Each sample's answer and scores, and the metrics whose value for all of them is the mean of those."""
        predictions = [_prediction(reply) for reply in replies]
        if "pred_postprocessor" in self._config:
            predictions = list(map(_postprocessor(self._config["pred_postprocessor"]), predictions))
        prompts = [reply["prompt"] for reply in replies]
        each = [self._evaluate(*([part] for part in own)) for own in zip(positions, predictions, prompts, strict=True)]
        averaged = {
            metric
            for metric, total in self._evaluate(positions, predictions, prompts).items()
            if abs(np.mean([own.get(metric, np.nan) for own in each]) - total) <= _TOLERANCE
        }
        return list(zip(predictions, each, strict=True)), averaged

    def _evaluate(self, positions: list[int], predictions: list[Any], prompts: list[Any]) -> dict[str, float]:
        rows = self._rows.select(positions)
        references = list(rows[self._column]) if self._column else None
        settings = copy.deepcopy(self._config["evaluator"])
        evaluator = _resolved(settings.pop("type"), ICL_EVALUATORS)(**settings)
        known = {"predictions": predictions, "references": references, "test_set": rows, "origin_prompt": prompts}
        known["gold"] = references
        needed = inspect.signature(evaluator.score).parameters
        if lacking := [name for name in needed if name not in known]:
            sys.exit(f"the evaluator of {self._name} needs {lacking[0]}, which the bridge does not have.")
        with tempfile.TemporaryDirectory() as folder:
            evaluator._out_dir = f"{folder}/{self._name}"
            result = evaluator.evaluate(1, 1, rows, **{name: known[name] for name in needed})
        if "error" in result:
            sys.exit(f"the evaluator of {self._name} says: {result['error']}")
        return {
            metric: float(value)
            for metric, value in result.items()
            if isinstance(value, numbers.Real) and metric not in METRIC_BLACKLIST
        }


def _prediction(reply: dict[str, Any]) -> Any:
    if not reply["options"]:
        return reply["text"]
    # Its Hugging Face models divide by all of a text's tokens, although the first has no loss.
    losses = [-option["logprob"] * option["tokens"] / (option["tokens"] + 1) for option in reply["options"]]
    return reply["row"]["labels"][losses.index(min(losses))]


def _postprocessor(config: Any) -> Any:
    settings = copy.deepcopy(config)
    return functools.partial(_resolved(settings.pop("type"), TEXT_POSTPROCESSORS), **settings)


def _resolved(kind: Any, registry: Any) -> Any:
    return registry.get(kind) if isinstance(kind, str) else kind


def _name(value: Any) -> str:
    return str(getattr(value, "__name__", value))
