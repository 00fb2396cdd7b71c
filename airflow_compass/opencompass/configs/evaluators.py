"""Translating OpenCompass's evaluators into our scorers."""

import os
from typing import Any

from airflow_compass.errors import abridged
from airflow_compass.opencompass.configs.context import TranslationContext
from airflow_compass.opencompass.configs.sections import BRIDGE_ADVICE, ConfigSection
from airflow_compass.opencompass.configs.templates import judge_messages
from airflow_compass.opencompass.configs.values import without_blanks

_SCORER_OF_EVALUATOR: dict[str, Any] = {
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
_JUDGE_EVALUATORS = ("GenericLLMEvaluator", "llm_evaluator")
_CASCADE_EVALUATORS = ("CascadeEvaluator", "cascade_evaluator")
# The scorer that does each postprocessor's work, in its own way.
_SCORER_OF_POSTPROCESSOR = {
    "first_option": "choice",
    "first_capital": "choice",
    "last_option": "choice",
    "last_capital": "choice",
    "math": "math",
    "gsm8k": "number",
}


def translate_evaluator(evaluator: ConfigSection, context: TranslationContext, dataset_postprocessor: str = "") -> Any:
    """Return the spec's `scorer`. Both the dataset and its evaluator may name a postprocessor."""
    class_name = evaluator.take_type("AccEvaluator")
    scorer: Any
    if class_name in _CASCADE_EVALUATORS:
        steps = [
            translate_evaluator(evaluator.take_section(key), context) for key in ("rule_evaluator", "llm_evaluator")
        ]
        scorer = {"cascade": {"steps": steps, "parallel": evaluator.take("parallel", class_name == "CascadeEvaluator")}}
    elif class_name in _JUDGE_EVALUATORS:
        scorer = _translate_judge(evaluator, context)
    elif class_name in _SCORER_OF_EVALUATOR:
        scorer = _SCORER_OF_EVALUATOR[class_name]
        evaluator.ignore("options", "version")
    else:
        supported = abridged([*_SCORER_OF_EVALUATOR, *_JUDGE_EVALUATORS, *_CASCADE_EVALUATORS], 20)
        raise evaluator.error(f"{class_name} is not supported. Use one of {supported}.")

    for postprocessor in (dataset_postprocessor, context.take_postprocessor(evaluator)):
        stem = postprocessor.replace("-", "_").partition("_postprocess")[0]
        if not stem:
            continue
        needed_scorer = _SCORER_OF_POSTPROCESSOR.get(stem)
        if scorer == "exact" and needed_scorer == "choice":
            scorer = "choice"
        if scorer != needed_scorer:
            raise evaluator.error(
                f"the pred_postprocessor {postprocessor} is not supported with {class_name}. {BRIDGE_ADVICE}"
            )
    evaluator.reject_rest()
    return scorer


def needs_options(scorer: Any) -> bool:
    """Whether a translated scorer, or a step of its cascade, reads a reply as one of the question's options."""
    if isinstance(scorer, dict) and "cascade" in scorer:
        return "choice" in scorer["cascade"]["steps"]
    return bool(scorer == "choice")


def _translate_judge(evaluator: ConfigSection, context: TranslationContext) -> Any:
    context.set_judge(evaluator.take("judge_cfg") or _judge_from_environment(evaluator), evaluator)
    postprocessor = evaluator.take_section("dict_postprocessor").take_type()
    if postprocessor not in ("", "generic_llmjudge_postprocess"):
        raise evaluator.error(
            f"the dict_postprocessor {postprocessor} is not supported. Our judge scorer takes a pattern."
        )
    # Its dataset_cfg only loads the same rows a second time.
    evaluator.ignore("dataset_cfg", "keep_predictions")
    prompt = judge_messages(evaluator.take_section("prompt_template")) or evaluator.take("prompt")
    return {"judge": {"prompt": prompt}} if prompt else "judge"


def _judge_from_environment(evaluator: ConfigSection) -> dict[str, Any]:
    """Return the judge that OpenCompass uses where a `judge_cfg` is empty."""
    model = os.environ.get("OC_JUDGE_MODEL")
    if not model:
        raise evaluator.error("it names no judge. Give a judge_cfg, or set OC_JUDGE_MODEL and OC_JUDGE_API_KEY.")
    return without_blanks(
        {
            "type": "OpenAISDK",
            "path": model,
            "key": os.environ.get("OC_JUDGE_API_KEY"),
            "openai_api_base": os.environ.get("OC_JUDGE_API_BASE"),
            "temperature": 0,
        }
    )
