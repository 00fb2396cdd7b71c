"""Named sets of catalog entries. In a spec, one stands for its datasets and for a group that averages them."""

from collections.abc import Mapping
from typing import Any

_MEMBERS = {
    "core": "mmlu gsm8k bbh humaneval ifeval arc_challenge drop nq_open",
    "knowledge": "mmlu mmlu_pro nq_open triviaqa arc_challenge openbookqa",
    "reasoning": "bbh bbeh musr logiqa strategyqa",
    "commonsense": "hellaswag piqa siqa winogrande commonsense_qa copa",
    "math": "gsm8k math_500 aime_2024 aime_2025 amc_2023 minerva_math olympiadbench_math",
    "code": "humaneval mbpp humaneval_pro mbpp_pro cruxeval",
    "chinese": "cmmlu ceval gaokao_bench afqmc ocnli cluewsc",
    "multilingual": "mgsm xcopa xquad wmt22",
    "medicine": "medqa pubmedqa medmcqa",
    "long_context": "longbench leval_exam needle kv_retrieval",
    "superglue": "boolq cb copa multirc rte wic wsc",
}
SUITES = {name: members.split() for name, members in _MEMBERS.items()}


def with_suites_expanded(spec: Any) -> Any:
    """Return a spec's raw data with each suite replaced by its datasets, and with a group for each suite.

    A dataset that the spec also lists by itself keeps its own settings. Data of the wrong shape is returned as it
    is, for the schema to refuse.
    """
    if not isinstance(spec, Mapping) or not isinstance(spec.get("datasets"), list):
        return spec
    listed_names = [_dataset_name(item) for item in spec["datasets"]]
    datasets = []
    suite_groups = {}
    for item in spec["datasets"]:
        suite = _suite_name(item)
        if suite is None:
            datasets.append(item)
            continue
        settings = {key: value for key, value in item.items() if key != "suite"} if isinstance(item, Mapping) else {}
        datasets += [{**settings, "name": name} for name in SUITES[suite] if name not in listed_names]
        listed_names += SUITES[suite]
        suite_groups[f"{suite}_suite"] = SUITES[suite]
    user_groups = spec.get("groups") or {}
    if not suite_groups or not isinstance(user_groups, Mapping):
        return spec
    return {**spec, "datasets": datasets, "groups": {**suite_groups, **user_groups}}


def _dataset_name(item: Any) -> Any:
    """Return the name of an item of `datasets`, which is a mapping, a `DatasetSpec` or the name itself."""
    return item.get("name") if isinstance(item, Mapping) else getattr(item, "name", item)


def _suite_name(item: Any) -> str | None:
    """Return the suite that an item of `datasets` names, or None if it names a dataset."""
    if isinstance(item, Mapping) and "suite" in item:
        if str(item["suite"]) not in SUITES:
            raise ValueError(f"datasets: there is no suite {item['suite']!r}. Choose from {', '.join(SUITES)}")
        return str(item["suite"])
    # The bare name `math` is the benchmark MATH.
    if isinstance(item, str) and item in SUITES and item != "math":
        return item
    return None
