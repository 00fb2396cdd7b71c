"""Stand-ins for the configs that come with OpenCompass, in the shape in which a user's config expects them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from airflow_compass.datasets import registry
from airflow_compass.datasets.opencompass_names import UsualName, read_usual_name, usual_names
from airflow_compass.errors import InputError, nearest, suggest

CATALOG_TYPE = "airflow_compass.Catalog"
"""The `type` of a dataset that stands for a catalog entry, or for one of its subsets."""


class _OpenModel(NamedTuple):
    abbr: str
    hub_id: str
    chat: bool
    gpus: int = 1


class _EngineClasses(NamedTuple):
    abbr_suffix: str
    base_class: str
    chat_class: str


class _HostedModel(NamedTuple):
    abbr: str
    model_class: str
    path: str


# Each open model is built in once for each engine, as in hf_opt_125m and vllm_opt_125m.
_ENGINES = {
    "hf": _EngineClasses("hf", "HuggingFaceBaseModel", "HuggingFacewithChatTemplate"),
    "vllm": _EngineClasses("vllm", "VLLM", "VLLMwithChatTemplate"),
    "lmdeploy": _EngineClasses("turbomind", "TurboMindModel", "TurboMindModelwithChatTemplate"),
}
_OPEN_MODELS = {
    "qwen2_1_5b": _OpenModel("qwen2-1.5b", "Qwen/Qwen2-1.5B", chat=False),
    "qwen2_1_5b_instruct": _OpenModel("qwen2-1.5b-instruct", "Qwen/Qwen2-1.5B-Instruct", chat=True),
    "qwen2_7b_instruct": _OpenModel("qwen2-7b-instruct", "Qwen/Qwen2-7B-Instruct", chat=True),
    "qwen2_5_0_5b_instruct": _OpenModel("qwen2.5-0.5b-instruct", "Qwen/Qwen2.5-0.5B-Instruct", chat=True),
    "qwen2_5_1_5b_instruct": _OpenModel("qwen2.5-1.5b-instruct", "Qwen/Qwen2.5-1.5B-Instruct", chat=True),
    "qwen2_5_7b": _OpenModel("qwen2.5-7b", "Qwen/Qwen2.5-7B", chat=False),
    "qwen2_5_7b_instruct": _OpenModel("qwen2.5-7b-instruct", "Qwen/Qwen2.5-7B-Instruct", chat=True),
    "qwen2_5_72b_instruct": _OpenModel("qwen2.5-72b-instruct", "Qwen/Qwen2.5-72B-Instruct", chat=True, gpus=4),
    "llama3_8b": _OpenModel("llama-3-8b", "meta-llama/Meta-Llama-3-8B", chat=False),
    "llama3_8b_instruct": _OpenModel("llama-3-8b-instruct", "meta-llama/Meta-Llama-3-8B-Instruct", chat=True),
    "llama3_1_8b_instruct": _OpenModel("llama-3_1-8b-instruct", "meta-llama/Meta-Llama-3.1-8B-Instruct", chat=True),
    "mistral_7b_instruct_v0_3": _OpenModel("mistral-7b-instruct-v0.3", "mistralai/Mistral-7B-Instruct-v0.3", chat=True),
    "gemma2_9b_it": _OpenModel("gemma2-9b-it", "google/gemma-2-9b-it", chat=True),
    "opt_125m": _OpenModel("opt-125m", "facebook/opt-125m", chat=False),
    "opt_350m": _OpenModel("opt-350m", "facebook/opt-350m", chat=False),
    "smollm2_135m_instruct": _OpenModel(
        "smollm2-135m-instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", chat=True, gpus=0
    ),
}
_HOSTED_MODELS = {
    "gpt_4": _HostedModel("GPT-4-0613", "OpenAISDK", "gpt-4-0613"),
    "gpt_4o_2024_05_13": _HostedModel("GPT-4o-2024-05-13", "OpenAISDK", "gpt-4o-2024-05-13"),
    "gpt_4o": _HostedModel("gpt-4o", "OpenAISDK", "gpt-4o"),
    "gpt_4o_mini": _HostedModel("gpt-4o-mini", "OpenAISDK", "gpt-4o-mini"),
    "claude_sonnet_4_5": _HostedModel("claude-sonnet-4-5", "ClaudeSDK", "claude-sonnet-4-5"),
    "gemini_2_5_flash": _HostedModel("gemini-2.5-flash", "GeminiSDK", "gemini-2.5-flash"),
}
# For each catalog entry whose list of datasets is not named after its file, the start of that variable's name.
_VARIABLE_PREFIXES = {
    "chinese_simpleqa": "csimpleqa",
    "gaokao_bench": "GaokaoBench",
    "ifeval": "ifeval",
    "math_500": "math",
    "nq_open": "nq",
    "triviaqa": "triviaqa",
}


def bundled_variables(folder: str, config: str, names: Sequence[str]) -> dict[str, Any]:
    """Return what `from opencompass.configs.<folder>...<config> import <names>` finds."""
    if folder == "models":
        return {"models": [built_in_model(config)]}
    if folder == "summarizers":
        return summarizer_variables(config, names)
    return _dataset_variables(config, names)


def built_in_models() -> dict[str, dict[str, Any]]:
    """Return each built-in model as a config would hold it, by the name of OpenCompass's file for it."""
    models: dict[str, dict[str, Any]] = {}
    for name, model in _OPEN_MODELS.items():
        for prefix, engine in _ENGINES.items():
            models[f"{prefix}_{name}"] = {
                "type": engine.chat_class if model.chat else engine.base_class,
                "abbr": f"{model.abbr}-{engine.abbr_suffix}",
                "path": model.hub_id,
                "run_cfg": {"num_gpus": model.gpus},
            }
    for name, hosted in _HOSTED_MODELS.items():
        turns = [{"role": "HUMAN", "api_role": "HUMAN"}, {"role": "BOT", "api_role": "BOT", "generate": True}]
        models[name] = {
            "type": hosted.model_class,
            "abbr": hosted.abbr,
            "path": hosted.path,
            "temperature": 0,
            "meta_template": {"round": turns},
        }
    return models


def built_in_model(name: str) -> dict[str, Any]:
    models = built_in_models()
    if name not in models:
        raise InputError(
            f"The model {name!r} is not built in. {suggest(name, models)} "
            "Write it as a dict in a config, or give its Hub id to --hf-path."
        )
    return models[name]


def built_in_datasets(config: str) -> list[dict[str, Any]]:
    """Return the stand-ins for a config such as mmlu_gen.

    There is one for each subset where OpenCompass has one, so that a user's config can choose among them.
    """
    benchmark = _find_benchmark(config)
    subsets: Sequence[str | None] = registry.find(benchmark.entry).subsets if "{}" in benchmark.label else [None]
    prefix = "demo_" if benchmark.demo_samples else ""
    return [
        {
            "type": CATALOG_TYPE,
            "abbr": prefix + subset_abbr(benchmark, subset or ""),
            "config": config,
            "subset": subset,
            "reader_cfg": {},
            "infer_cfg": {"inferencer": {}, "retriever": {}, "prompt_template": {}},
            "eval_cfg": {"evaluator": {}},
        }
        for subset in subsets
    ]


def subset_abbr(benchmark: UsualName, subset: str) -> str:
    """Return OpenCompass's label for a subset, such as lukaemon_mmlu_anatomy."""
    return benchmark.label.format(subset.replace(" ", "_"))


def summarizer_variables(config: str, names: Sequence[str]) -> dict[str, Any]:
    """Return the variables of a bundled summarizer, or raise if we have no stand-in for it."""
    if config == "example":
        return {"summarizer": {}}
    variables = [f"{config}_summary_groups" if name == "*" else name for name in names]
    # A benchmark's subsets are one dataset here, whose total takes the place of its group.
    if read_usual_name(f"{config}_gen") and all(variable.endswith("_summary_groups") for variable in variables):
        return {variable: [] for variable in variables}
    raise InputError(
        f"The summarizer {config!r} is not built in. Leave it out, since each dataset gets a total anyway, "
        "or write its dataset_abbrs and summary_groups in a file of your own."
    )


def _dataset_variables(config: str, names: Sequence[str]) -> dict[str, Any]:
    datasets = built_in_datasets(config)
    for name in names:
        if name != "*" and not name.endswith("_datasets"):
            raise InputError(
                f"{name} is a part of OpenCompass's {config}, which our catalog does not have. "
                "Import only its datasets, or run your file through the bridge, as the dataset opencompass:FILE.py."
            )
    if "*" not in names:
        return dict.fromkeys(names, datasets)
    benchmark = _find_benchmark(config)
    prefix = _VARIABLE_PREFIXES.get(benchmark.entry) or re.sub(r"^(SuperGLUE|FewCLUE|CLUE)_", "", benchmark.family)
    return {f"{prefix}_datasets": datasets}


def _find_benchmark(config: str) -> UsualName:
    if benchmark := read_usual_name(config):
        return benchmark
    closest = nearest(config, usual_names(), cutoff=0.8)
    suggestion = f"Did you mean {closest!r}? " if closest else ""
    raise InputError(
        f"Our catalog has nothing for the dataset {config!r}. {suggestion}"
        f"If OpenCompass has it, the dataset opencompass:{config} runs it through the bridge."
    )
