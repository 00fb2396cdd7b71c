"""Runs in OpenCompass's interpreter: builds a dataset config's prompts, and scores replies with its evaluator."""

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
from typing import Any, NamedTuple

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
_API_META_TEMPLATE = {
    "round": [{"role": "HUMAN", "api_role": "HUMAN"}, {"role": "BOT", "api_role": "BOT", "generate": True}]
}
# OpenCompass does not mark the evaluators that run code or call a service, so their source is searched.
_RUNS_CODE = re.compile(
    r"(?<![\w.])exec\(|import subprocess|human_eval|evalplus|check_correctness|gradio_client"
    r"|class (Code|LCB)\w*Evaluator|InternSandbox"
)
_ASKS_A_SERVICE = re.compile(
    r"judge_cfg|llm_evaluator|build_model_from_cfg|MODELS\.build|\bOpenAI(SDK)?\b|ChatCompletionSampler"
    r"|requests\.post|googleapiclient"
)
# The default of OpenCompass's command line.
_MAX_TOKENS = 256
_TRIAL_SAMPLES = 6
# Some evaluators round to two decimals.
_TOLERANCE_POINTS = 0.011

# OpenCompass's evaluators load their metric anew at each call, and here each sample is a call.
evaluate.load = functools.cache(evaluate.load)


def ask(target: str, subsets: list[str] | None, limit: int | None, shots: int | None) -> dict[str, Any]:
    """Return the samples and settings of the datasets in a config."""
    if shots is not None:
        sys.exit("OpenCompass's config decides the examples. Remove shots.")
    configs = _load_configs(target)
    parts = [
        _describe_dataset(name, config, limit) for name, config in configs.items() if not subsets or name in subsets
    ]
    return {"parts": parts, "subsets": list(configs), "average": "subsets", "max_tokens": _MAX_TOKENS}


def score(target: str, metrics: list[str], batches: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the extracted answer and the metrics of each reply in each batch."""
    configs = _load_configs(target)
    results = []
    for batch in batches:
        name = batch["subset"] or next(iter(configs))
        results.append(_score_batch(name, configs[name], batch["replies"], metrics))
    return {"batches": results}


def _score_batch(name: str, config: Any, replies: list[dict[str, Any]], metrics: list[str]) -> list[dict[str, Any]]:
    evaluator = _SampleEvaluator(name, config, _build_dataset(config))
    positions = [reply["index"] for reply in replies]
    if [evaluator.row_key(position) for position in positions] != [reply["row"]["key"] for reply in replies]:
        sys.exit(f"the data or the config of {name} has changed since plan. Plan again.")
    evaluation = evaluator.evaluate(positions, replies)
    for metric in metrics:
        if metric not in evaluation.mean_metrics:
            sys.exit(f"the {metric} of {name} is not the mean of its samples' scores, which the bridge needs.")
    return [
        {"extracted": str(prediction), "values": {metric: points[metric] / 100 for metric in metrics}}
        for prediction, points in zip(evaluation.predictions, evaluation.points, strict=True)
    ]


def _load_configs(target: str) -> dict[str, Any]:
    """Return the dataset configs of a file or of a bundled config, by their abbr."""
    file = Path(target) if target.endswith(".py") else _find_bundled_config(target)
    variables = Config.fromfile(str(file))
    if "datasets" in variables:
        config_lists = [variables["datasets"]]
    else:
        config_lists = [value for name, value in variables.items() if name.endswith("_datasets")]
    configs = {dataset_abbr_from_cfg(config): config for config_list in config_lists for config in config_list}
    if not configs:
        sys.exit(f"{file} has no datasets.")
    for name, config in configs.items():
        if "type" not in config:
            sys.exit(f"{name} is a custom dataset, which needs no bridge. Run its config itself.")
    return configs


def _find_bundled_config(name: str) -> Path:
    root = Path(opencompass.__file__).parent / "configs"
    files = [*sorted((root / "datasets").rglob("*.py")), *sorted((root / "dataset_collections").rglob("*.py"))]
    for file in files:
        if file.stem.casefold() == name.casefold():
            return file
    nearest = difflib.get_close_matches(name, [file.stem for file in files], n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    sys.exit(f"OpenCompass has no dataset config {name!r}.{hint}")


def _build_dataset(config: Any) -> Any:
    # Some loaders shuffle without a seed, and scoring must find the rows that were asked.
    random.seed(0)
    np.random.seed(0)
    # With n and k, OpenCompass would copy each row for its repeats.
    without_repeats = copy.deepcopy(config)
    for key in ("n", "k"):
        without_repeats.pop(key, None)
    return build_dataset_from_cfg(without_repeats)


def _describe_dataset(name: str, config: Any, limit: int | None) -> dict[str, Any]:
    inferencer = config["infer_cfg"]["inferencer"]
    method = _method(name, inferencer)
    _require_safe_evaluator(name, config["eval_cfg"]["evaluator"])
    dataset = _build_dataset(config)
    samples = _build_samples(config, dataset, method, limit)
    evaluator = _SampleEvaluator(name, config, dataset)
    for position, sample in enumerate(samples):
        sample["reference"] = evaluator.reference(position)
        sample["row"]["key"] = evaluator.row_key(position)
    metrics, usable = _probe_metrics(evaluator, samples[:_TRIAL_SAMPLES])
    # A few trials cannot prove that a metric is a mean, so those after the first are reported only if the spec asks.
    defaults = [metric for metric in metrics[:1] if metric in usable]
    return {
        "name": name,
        "method": method,
        "generation": {
            "max_tokens": inferencer.get("max_out_len"),
            "stop": list(inferencer.get("stopping_criteria") or []),
        },
        "samples": samples,
        "metrics": defaults,
        "optional": [metric for metric in metrics[1:] if metric in usable],
        "left_out": [metric for metric in metrics if metric not in defaults],
        "min_tokens": inferencer.get("min_out_len"),
        "repeats": config.get("n", 1),
    }


def _method(name: str, inferencer: Any) -> str:
    class_name = _type_name(inferencer["type"]).rpartition(".")[2]
    if class_name not in _METHODS:
        sys.exit(f"{name} needs {class_name}, which the bridge does not support.")
    if inferencer.get("multiround"):
        sys.exit(f"{name} needs {class_name} with multiround, which the bridge does not support.")
    return _METHODS[class_name]


def _require_safe_evaluator(name: str, evaluator_config: Any) -> None:
    """Refuse an evaluator whose settings or source suggest that it runs the model's code or asks a judge."""
    evaluator_class = _resolve_type(evaluator_config["type"], ICL_EVALUATORS)
    bases = [base for base in evaluator_class.__mro__ if base.__module__ not in ("builtins", "abc", "typing")]
    files = {inspect.getfile(base) for base in bases}
    source = " ".join([*evaluator_config, *(Path(file).read_text("utf-8") for file in files)])
    scored_by = f"{name} is scored by {evaluator_class.__name__}"
    if _RUNS_CODE.search(source):
        sys.exit(f"{scored_by}, which may run the model's code. The bridge has no sandbox.")
    if _ASKS_A_SERVICE.search(source):
        sys.exit(f"{scored_by}, which may ask a judge. The bridge does not support that.")


def _build_samples(config: Any, dataset: Any, method: str, limit: int | None) -> list[dict[str, Any]]:
    infer_config = config["infer_cfg"]
    inferencer = infer_config["inferencer"]
    templates = {
        key: ICL_PROMPT_TEMPLATES.build(infer_config[key]) if key in infer_config else None
        for key in ("ice_template", "prompt_template")
    }
    retriever = ICL_RETRIEVERS.build({**infer_config["retriever"], "dataset": dataset})
    labels = None
    if method == "ppl":
        labels = inferencer.get("labels") or retriever.get_labels(**templates)
    answer_placeholder = inferencer.get("gen_field_replace_token", "")
    samples = []
    for position, example_indexes in enumerate(retriever.retrieve()[:limit]):
        examples = retriever.generate_ice(example_indexes, ice_template=templates["ice_template"])
        if labels:
            prompts = [retriever.generate_label_prompt(position, examples, label, **templates) for label in labels]
            texts = [_as_text(prompt, "ppl") for prompt in prompts]
            samples.append({"base": _ppl_wording(texts), "row": {"labels": labels}})
        else:
            prompt = retriever.generate_prompt_for_generate_task(position, examples, answer_placeholder, **templates)
            samples.append(
                {
                    "base": {"question": [{"role": "user", "content": _as_text(prompt, "gen")}]},
                    "chat": {"question": _as_messages(prompt, _get_meta_template(None))},
                    "api": {"question": _as_messages(prompt, APITemplateParser(_API_META_TEMPLATE))},
                    "row": {},
                }
            )
    return samples


def _is_message_list(prompt: Any) -> bool:
    """Tell whether a prompt is already a list of chat messages, which needs no template parser."""
    if not (isinstance(prompt, list) and all(isinstance(turn, dict) and "content" in turn for turn in prompt)):
        return False
    if not all(isinstance(turn["content"], str) for turn in prompt):
        sys.exit("its prompts hold more than text, which the bridge does not support.")
    return True


def _as_text(prompt: Any, mode: str) -> str:
    if _is_message_list(prompt):
        return "\n".join(turn["content"] for turn in prompt)
    return str(LMTemplateParser().parse_template(prompt, mode))


def _as_messages(prompt: Any, parser: Any) -> list[dict[str, str]]:
    if _is_message_list(prompt):
        return [{"role": turn["role"], "content": turn["content"]} for turn in prompt]
    return list(_convert_chat_messages([parser.parse_template(prompt, "gen")])[0])


def _ppl_wording(texts: list[str]) -> dict[str, Any]:
    """Split the texts of the labels into their common start and their continuations, if they start alike."""
    prefix = os.path.commonprefix(texts)  # noqa: RUF071
    if not prefix.strip():
        question = [{"role": "user", "content": texts[0]}]
        return {"question": question, "contexts": texts, "continuations": [""] * len(texts)}
    continuations = [text.removeprefix(prefix) for text in texts]
    return {"question": [{"role": "user", "content": prefix}], "continuations": continuations}


def _probe_metrics(evaluator: "_SampleEvaluator", samples: list[dict[str, Any]]) -> tuple[list[str], set[str]]:
    """Score right and wrong replies in turn. Return all metrics in OpenCompass's order, and those that are usable."""
    replies = [_trial_reply(sample, right=position % 2 == 0) for position, sample in enumerate(samples)]
    evaluation = evaluator.evaluate(list(range(len(replies))), replies)
    right, wrong = evaluation.points[0::2], evaluation.points[1::2]
    usable = set()
    for metric in evaluation.mean_metrics:
        # An error or a distance would be ranked upside down.
        best_of_right = max(points[metric] for points in right)
        lower_is_better = bool(wrong) and all(points[metric] > best_of_right for points in wrong)
        if not lower_is_better:
            usable.add(metric)
    return sorted(evaluation.points[0], key=_metric_rank), usable


def _metric_rank(metric: str) -> int:
    """Return a metric's place in OpenCompass's summaries."""
    return int(METRIC_WHITELIST.index(metric)) if metric in METRIC_WHITELIST else len(METRIC_WHITELIST)


def _trial_reply(sample: dict[str, Any], *, right: bool) -> dict[str, Any]:
    """Make up a reply that is right, or one that is wrong."""
    options = []
    for label in sample["row"].get("labels", ()):
        is_reference = label == sample["reference"]
        is_preferred = is_reference if right else not is_reference
        options.append({"logprob": -1.0 if is_preferred else -2.0, "tokens": 1})
    text = str(sample["reference"]) if right else "There is no telling."
    return {"text": text, "options": options, "prompt": sample["base"]["question"][0]["content"], "row": sample["row"]}


class _Evaluation(NamedTuple):
    predictions: list[Any]
    """Each reply's answer, after the config's postprocessor."""
    points: list[dict[str, float]]
    """Each reply's metrics, from 0 to 100."""
    mean_metrics: set[str]
    """The metrics whose value for all the replies together is the mean of their values for each."""


class _SampleEvaluator:
    """Runs a dataset's evaluator on one sample at a time, since OpenCompass's evaluators report only totals."""

    def __init__(self, name: str, config: Any, dataset: Any) -> None:
        self._name = name
        self._config = config["eval_cfg"]
        self._answer_column = column = config["reader_cfg"]["output_column"]
        self._rows = dataset.test
        if "dataset_postprocessor" in self._config:
            postprocess = _postprocessor(self._config["dataset_postprocessor"])
            self._rows = self._rows.map(lambda row: {column: postprocess(row[column])})
        self._config_json = json.dumps(self._config.to_dict(), sort_keys=True, default=_type_name)

    def row_key(self, position: int) -> str:
        """Hash a row together with how it is scored."""
        content = json.dumps([self._config_json, self._rows[position]], sort_keys=True, default=str)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def reference(self, position: int) -> Any:
        return self._rows[position][self._answer_column] if self._answer_column else None

    def evaluate(self, positions: list[int], replies: list[Any]) -> _Evaluation:
        """Score each reply alone, and then all together, to learn which metrics are means."""
        predictions = [_prediction(reply) for reply in replies]
        if "pred_postprocessor" in self._config:
            predictions = list(map(_postprocessor(self._config["pred_postprocessor"]), predictions))
        prompts = [reply["prompt"] for reply in replies]
        points = [
            self._run_evaluator([position], [prediction], [prompt])
            for position, prediction, prompt in zip(positions, predictions, prompts, strict=True)
        ]
        mean_metrics = set()
        for metric, total in self._run_evaluator(positions, predictions, prompts).items():
            mean = np.mean([sample_points.get(metric, np.nan) for sample_points in points])
            if abs(mean - total) <= _TOLERANCE_POINTS:
                mean_metrics.add(metric)
        return _Evaluation(predictions, points, mean_metrics)

    def _run_evaluator(self, positions: list[int], predictions: list[Any], prompts: list[Any]) -> dict[str, float]:
        rows = self._rows.select(positions)
        references = list(rows[self._answer_column]) if self._answer_column else None
        settings = copy.deepcopy(self._config["evaluator"])
        evaluator = _resolve_type(settings.pop("type"), ICL_EVALUATORS)(**settings)
        available = {
            "predictions": predictions,
            "references": references,
            "gold": references,
            "test_set": rows,
            "origin_prompt": prompts,
        }
        parameters = inspect.signature(evaluator.score).parameters
        for parameter in parameters:
            if parameter not in available:
                sys.exit(f"the evaluator of {self._name} needs {parameter}, which the bridge does not have.")
        with tempfile.TemporaryDirectory() as folder:
            evaluator._out_dir = f"{folder}/{self._name}"
            # The first two arguments are k and n.
            result = evaluator.evaluate(1, 1, rows, **{parameter: available[parameter] for parameter in parameters})
        if "error" in result:
            sys.exit(f"the evaluator of {self._name} says: {result['error']}")
        return {
            metric: float(value)
            for metric, value in result.items()
            if isinstance(value, numbers.Real) and metric not in METRIC_BLACKLIST
        }


def _prediction(reply: dict[str, Any]) -> Any:
    """Return a reply's text, or under PPL the label with the lowest loss."""
    if not reply["options"]:
        return reply["text"]
    # OpenCompass's Hugging Face models divide by all of a text's tokens, although the first has no loss.
    losses = [-option["logprob"] * option["tokens"] / (option["tokens"] + 1) for option in reply["options"]]
    return reply["row"]["labels"][losses.index(min(losses))]


def _postprocessor(config: Any) -> Any:
    settings = copy.deepcopy(config)
    return functools.partial(_resolve_type(settings.pop("type"), TEXT_POSTPROCESSORS), **settings)


def _resolve_type(name_or_type: Any, registry: Any) -> Any:
    """Return what a config's `type` stands for. It is a name in a registry, or the class or function itself."""
    return registry.get(name_or_type) if isinstance(name_or_type, str) else name_or_type


def _type_name(value: Any) -> str:
    return str(getattr(value, "__name__", value))
