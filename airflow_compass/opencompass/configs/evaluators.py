"""OpenCompass's evaluators, as our scorers."""

import os
from collections.abc import Mapping
from typing import Any

from airflow_compass.errors import abridged
from airflow_compass.opencompass.configs.templates import BRIDGE, judge_prompt
from airflow_compass.opencompass.configs.values import Context, Keys, without_blanks

_SCORERS: dict[str, Any] = {
    "AccEvaluator": "exact",
    "AccwithDetailsEvaluator": "exact",
    "OptionSimAccEvaluator": "choice",
    "EMEvaluator": {"exact": {"ignore_case": True, "ignore_punctuation": True}},
    "MATHVerifyEvaluator": "math",
    "MATHEvaluator": "math",
    "Gsm8kEvaluator": "number",
    "BleuEvaluator": "bleu",
    "RougeEvaluator": "rouge",
    "math_evaluator": "math",
    "mcq_rule_evaluator": {"exact": {"read": "stated"}},
}
_JUDGES = ("GenericLLMEvaluator", "llm_evaluator")
_CASCADES = ("CascadeEvaluator", "cascade_evaluator")
# Each scorer does the work of these postprocessors, in its own way.
_EXTRACTORS = {
    "choice": ("first_option", "first_capital", "last_option", "last_capital"),
    "math": ("math",),
    "number": ("gsm8k",),
}


def read_scorer(evaluator: Keys, postprocessor: str, context: Context) -> Any:
    """`postprocessor` is the dataset's own. The evaluator may have one too."""
    kind = evaluator.kind("AccEvaluator")
    scorer: Any
    if kind in _CASCADES:
        steps = [read_scorer(evaluator.part(key), "", context) for key in ("rule_evaluator", "llm_evaluator")]
        scorer = {"cascade": {"steps": steps, "parallel": evaluator.take("parallel", kind == "CascadeEvaluator")}}
    elif kind in _JUDGES:
        scorer = _judge(evaluator, context)
    elif kind in _SCORERS:
        scorer = _SCORERS[kind]
        evaluator.skip("options", "version")
    else:
        raise evaluator.error(f"{kind} is not supported. Use one of {abridged([*_SCORERS, *_JUDGES, *_CASCADES], 20)}.")
    for name in (postprocessor, evaluator.part("pred_postprocessor").kind()):
        stem = name.replace("-", "_").partition("_postprocess")[0]
        if scorer == "exact" and stem in _EXTRACTORS["choice"]:
            scorer = "choice"
        elif stem not in ("", "extract_non_reasoning_content", *_EXTRACTORS.get(str(scorer), ())):
            raise evaluator.error(f"the pred_postprocessor {name} is not supported with {kind}. {BRIDGE}")
    evaluator.finish()
    return scorer


def has_options(scorer: Any) -> bool:
    return "choice" in (scorer["cascade"]["steps"] if isinstance(scorer, dict) and "cascade" in scorer else [scorer])


def name_judge(values: Mapping[str, Any], keys: Keys, context: Context) -> None:
    if context.judge not in (None, values):
        raise keys.error("a run has one judge, and this is another. Give all datasets the same judge_cfg.")
    context.judge = values


def _judge(evaluator: Keys, context: Context) -> Any:
    name_judge(evaluator.take("judge_cfg") or _judge_of_the_environment(evaluator), evaluator, context)
    if (reader := evaluator.part("dict_postprocessor").kind()) not in ("", "generic_llmjudge_postprocess"):
        raise evaluator.error(f"the dict_postprocessor {reader} is not supported. Our judge scorer takes a pattern.")
    # It loads the same rows a second time.
    evaluator.skip("dataset_cfg", "keep_predictions")
    prompt = judge_prompt(evaluator.part("prompt_template")) or evaluator.take("prompt")
    return {"judge": {"prompt": prompt}} if prompt else "judge"


def _judge_of_the_environment(evaluator: Keys) -> dict[str, Any]:
    model, key, url = (os.environ.get(f"OC_JUDGE_{name}") for name in ("MODEL", "API_KEY", "API_BASE"))
    if not model:
        raise evaluator.error("it names no judge. Give a judge_cfg, or set OC_JUDGE_MODEL and OC_JUDGE_API_KEY.")
    return without_blanks({"type": "OpenAISDK", "path": model, "key": key, "openai_api_base": url, "temperature": 0})
