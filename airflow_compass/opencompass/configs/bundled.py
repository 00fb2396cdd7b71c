"""Stand-ins for the configs that come with OpenCompass, written as a config would find them."""

import re
from collections.abc import Sequence
from typing import Any

from airflow_compass.datasets import registry
from airflow_compass.datasets.opencompass_names import read_usual_name, usual_names
from airflow_compass.errors import InputError, nearest, suggest

CATALOG = "airflow_compass.Catalog"
"""The `type` of a dataset that stands for a catalog entry, or for one of its subsets."""

# Its name less the engine's, its label likewise, the Hub id, whether it is a chat model, and its GPUs.
_OPEN_MODELS = """
    qwen2_1_5b qwen2-1.5b Qwen/Qwen2-1.5B base 1
    qwen2_1_5b_instruct qwen2-1.5b-instruct Qwen/Qwen2-1.5B-Instruct chat 1
    qwen2_7b_instruct qwen2-7b-instruct Qwen/Qwen2-7B-Instruct chat 1
    qwen2_5_0_5b_instruct qwen2.5-0.5b-instruct Qwen/Qwen2.5-0.5B-Instruct chat 1
    qwen2_5_1_5b_instruct qwen2.5-1.5b-instruct Qwen/Qwen2.5-1.5B-Instruct chat 1
    qwen2_5_7b qwen2.5-7b Qwen/Qwen2.5-7B base 1
    qwen2_5_7b_instruct qwen2.5-7b-instruct Qwen/Qwen2.5-7B-Instruct chat 1
    qwen2_5_72b_instruct qwen2.5-72b-instruct Qwen/Qwen2.5-72B-Instruct chat 4
    llama3_8b llama-3-8b meta-llama/Meta-Llama-3-8B base 1
    llama3_8b_instruct llama-3-8b-instruct meta-llama/Meta-Llama-3-8B-Instruct chat 1
    llama3_1_8b_instruct llama-3_1-8b-instruct meta-llama/Meta-Llama-3.1-8B-Instruct chat 1
    mistral_7b_instruct_v0_3 mistral-7b-instruct-v0.3 mistralai/Mistral-7B-Instruct-v0.3 chat 1
    gemma2_9b_it gemma2-9b-it google/gemma-2-9b-it chat 1
    opt_125m opt-125m facebook/opt-125m base 1
    opt_350m opt-350m facebook/opt-350m base 1
    smollm2_135m_instruct smollm2-135m-instruct HuggingFaceTB/SmolLM2-135M-Instruct chat 0
"""
# By the start of a name: the end of the label, and the classes of a base and of a chat model.
_ENGINES = {
    "hf": ("hf", "HuggingFaceBaseModel", "HuggingFacewithChatTemplate"),
    "vllm": ("vllm", "VLLM", "VLLMwithChatTemplate"),
    "lmdeploy": ("turbomind", "TurboMindModel", "TurboMindModelwithChatTemplate"),
}
# Where a list of datasets is not named after its file.
_VARIABLES = {"chinese_simpleqa": "csimpleqa", "ifeval": "ifeval", "math_500": "math", "nq_open": "nq"}
_VARIABLES |= {"gaokao_bench": "GaokaoBench", "triviaqa": "triviaqa"}
_API_MODELS = {
    "gpt_4": ("GPT-4-0613", "OpenAISDK", "gpt-4-0613"),
    "gpt_4o_2024_05_13": ("GPT-4o-2024-05-13", "OpenAISDK", "gpt-4o-2024-05-13"),
    "gpt_4o": ("gpt-4o", "OpenAISDK", "gpt-4o"),
    "gpt_4o_mini": ("gpt-4o-mini", "OpenAISDK", "gpt-4o-mini"),
    "claude_sonnet_4_5": ("claude-sonnet-4-5", "ClaudeSDK", "claude-sonnet-4-5"),
    "gemini_2_5_flash": ("gemini-2.5-flash", "GeminiSDK", "gemini-2.5-flash"),
}


def bundled_variables(kind: str, name: str, wanted: Sequence[str]) -> dict[str, Any]:
    """What `from opencompass.configs.<kind>...<name> import <wanted>` finds."""
    if kind == "models":
        return {"models": [built_in_model(name)]}
    if kind == "summarizers":
        return _summarizer_variables(name, wanted)
    datasets = usual_datasets(name)
    for variable in wanted:
        if variable != "*" and not variable.endswith("_datasets"):
            raise InputError(
                f"{variable} is a part of OpenCompass's {name}, which our catalog does not have. "
                "Import only its datasets, or run your file through the bridge, as the dataset opencompass:FILE.py."
            )
    usual = read_usual_name(name)
    assert usual
    own_name = _VARIABLES.get(usual.entry) or re.sub(r"^(SuperGLUE|FewCLUE|CLUE)_", "", usual.family)
    return dict.fromkeys([f"{own_name}_datasets"] if "*" in wanted else wanted, datasets)


def built_in_models() -> dict[str, dict[str, Any]]:
    models: dict[str, dict[str, Any]] = {}
    for name, label, path, kind, gpus in map(str.split, _OPEN_MODELS.strip().splitlines()):
        for engine, (ending, *classes) in _ENGINES.items():
            own = {"type": classes[kind == "chat"], "abbr": f"{label}-{ending}", "path": path}
            models[f"{engine}_{name}"] = own | {"run_cfg": {"num_gpus": int(gpus)}}
    for name, (label, kind, path) in _API_MODELS.items():
        turns = [{"role": "HUMAN", "api_role": "HUMAN"}, {"role": "BOT", "api_role": "BOT", "generate": True}]
        models[name] = {"type": kind, "abbr": label, "path": path, "temperature": 0, "meta_template": {"round": turns}}
    return models


def built_in_model(name: str) -> dict[str, Any]:
    models = built_in_models()
    if name not in models:
        raise InputError(
            f"The model {name!r} is not built in. {suggest(name, models)} "
            "Write it as a dict in a config, or give its Hub id to --hf-path."
        )
    return models[name]


def usual_datasets(name: str) -> list[dict[str, Any]]:
    """One for each subset where OpenCompass has one, so that a config can choose among them."""
    if not (usual := read_usual_name(name)):
        close = nearest(name, usual_names(), cutoff=0.8)
        raise InputError(
            f"Our catalog has nothing for the dataset {name!r}. {f'Did you mean {close!r}? ' if close else ''}"
            f"If OpenCompass has it, the dataset opencompass:{name} runs it through the bridge."
        )
    subsets: Sequence[str | None] = registry.find(usual.entry).subsets if "{}" in usual.label else [None]
    prefix = "demo_" if usual.demo_samples else ""
    return [
        {
            "type": CATALOG,
            "abbr": prefix + usual.label.format((subset or "").replace(" ", "_")),
            "config": name,
            "subset": subset,
            "reader_cfg": {},
            "infer_cfg": {"inferencer": {}, "retriever": {}, "prompt_template": {}},
            "eval_cfg": {"evaluator": {}},
        }
        for subset in subsets
    ]


def _summarizer_variables(name: str, wanted: Sequence[str]) -> dict[str, Any]:
    if name == "example":
        return {"summarizer": {}}
    # A benchmark's subsets are one dataset here, whose total takes the place of its group.
    if read_usual_name(f"{name}_gen") and all(own == "*" or own.endswith("_summary_groups") for own in wanted):
        return {f"{name}_summary_groups" if own == "*" else own: [] for own in wanted}
    raise InputError(
        f"The summarizer {name!r} is not built in. Leave it out, since each dataset gets a total anyway, "
        "or write its dataset_abbrs and summary_groups in a file of your own."
    )
