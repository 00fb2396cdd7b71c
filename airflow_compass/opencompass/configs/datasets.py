"""Translating a config's datasets into a spec's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.opencompass_names import read_usual_name
from airflow_compass.opencompass.configs.bundled import CATALOG_TYPE, built_in_datasets, subset_abbr
from airflow_compass.opencompass.configs.context import TranslationContext
from airflow_compass.opencompass.configs.evaluators import needs_options, translate_evaluator
from airflow_compass.opencompass.configs.sections import BRIDGE_ADVICE, ConfigSection
from airflow_compass.opencompass.configs.templates import template_with_examples
from airflow_compass.opencompass.configs.think_markers import strips_reasoning
from airflow_compass.opencompass.configs.values import resolve_path, short_name, without_blanks
from airflow_compass.opencompass.custom_datasets import as_k_list, parse_test_range, translate_custom_dataset

_FILE_LOADERS = ("CustomDataset", "JsonlDataset", "HFDataset")
_METHOD_OF_INFERENCER = {"GenInferencer": "gen", "PPLInferencer": "ppl"}


def translate_datasets(configs: Sequence[Any], where: str, context: TranslationContext) -> list[dict[str, Any]]:
    """Translate a config's list of datasets. Subsets of one benchmark that are treated alike become one dataset."""
    datasets = [_translate_dataset(config, f"{where}[{position}]", context) for position, config in enumerate(configs)]
    return _join_subsets(datasets)


def translate_dataset_name(name: str, config_folder: Path) -> dict[str, Any]:
    """Return the dataset that a name of the catalog, or of a bridge, stands for."""
    tool, colon, target = name.partition(":")
    if colon and target.endswith((".py", ".yaml")):
        return {"name": f"{tool}:{Path(target).stem}", "from": f"{tool}:{resolve_path(target, config_folder)}"}
    return {"name": name}


def translate_chatml_dataset(config: Any, where: str, context: TranslationContext) -> dict[str, Any]:
    """Translate one of `chatml_datasets`, whose rows each hold a list of messages."""
    section = ConfigSection(config, where)
    name, path = section.take("abbr"), section.take("path")
    if not (name and path and section.peek_type("evaluator")):
        raise section.error("it needs an abbr, a path and an evaluator with a type.")
    dataset = {
        "name": name,
        "path": resolve_path(path, context.folder),
        "messages": "question",
        "answer": "answer",
        "first": _take_test_range(section),
        **_take_repeats(section),
        "scorer": translate_evaluator(section.take_section("evaluator"), context),
    }
    section.reject_rest()
    context.notices.append(f"{_scoring_notice(dataset)} All its messages are sent, with no request for a boxed answer.")
    context.turn_by_turn_datasets.append(name)
    return without_blanks(dataset)


def _translate_dataset(config: Any, where: str, context: TranslationContext) -> dict[str, Any]:
    if isinstance(config, str):
        return translate_dataset_name(config, context.folder)
    section = ConfigSection(config, where)
    if config and config.get("abbr"):
        section.where += f" ({config['abbr']})"
    loader = section.take_type()
    if loader == short_name(CATALOG_TYPE):
        return _translate_catalog_dataset(section, context)
    if loader in _FILE_LOADERS:
        return _translate_file_dataset(section, loader, context)
    if loader:
        raise section.error(f"the loader {loader} is not supported. Use {' or '.join(_FILE_LOADERS)}. {BRIDGE_ADVICE}")
    keys = section.take_rest()
    if "name" in keys:
        # It is written as a spec's dataset already.
        return keys
    paths = {key: resolve_path(keys[key], context.folder) for key in ("path", "meta_path") if keys.get(key)}
    return translate_custom_dataset(keys | paths)


def _translate_catalog_dataset(section: ConfigSection, context: TranslationContext) -> dict[str, Any]:
    """Translate a stand-in for a bundled dataset, with the few edits that a config may have made to it."""
    config, subset = section.take("config"), section.take("subset")
    reader, infer, evaluation = (section.take_section(key) for key in ("reader_cfg", "infer_cfg", "eval_cfg"))
    inferencer = infer.take_section("inferencer")
    dataset = {
        "name": section.take("abbr"),
        "from": config,
        "subsets": [subset] if subset else None,
        "first": _take_test_range(reader),
        "generation": _take_generation(inferencer),
        **_take_repeats(section),
    }
    if strips_reasoning(evaluation.peek_type("pred_postprocessor")):
        context.take_postprocessor(evaluation)
    for part in (inferencer, reader, infer, evaluation, section):
        part.reject_rest(f"Our catalog stands in for {config}, and has no such part. {BRIDGE_ADVICE}")
    return without_blanks(dataset)


def _translate_file_dataset(section: ConfigSection, loader: str, context: TranslationContext) -> dict[str, Any]:
    """Translate a dataset that loads one file, by way of the custom dataset that asks the same prompts."""
    path = resolve_path(_take_file(section, loader), context.folder)
    reader, infer, evaluation = (section.take_section(key) for key in ("reader_cfg", "infer_cfg", "eval_cfg"))
    inferencer = infer.take_section("inferencer")
    answer_column = reader.take("output_column")
    if not answer_column:
        raise reader.error("it needs an output_column, which holds the references.")
    method = _take_method(inferencer)
    is_turn_by_turn = infer.peek_type("prompt_template") == "RawPromptTemplate"
    template = template_with_examples(infer, read_rows(path, None, [answer_column]), answer_column)
    scorer = _take_scorer(evaluation, method, context)

    dataset = translate_custom_dataset(
        {
            "abbr": section.take("abbr"),
            "path": path,
            "template": template,
            "output_column": answer_column,
            "infer_method": method,
            "data_type": "mcq" if needs_options(scorer) else "qa",
            "input_columns": reader.take("input_columns"),
        }
    )
    dataset |= {
        "scorer": scorer,
        "first": _take_test_range(reader),
        "generation": _take_generation(inferencer),
        **_take_repeats(section),
    }
    # One file is both splits.
    reader.ignore("train_split", "test_split")
    for part in (inferencer, reader, infer, evaluation, section):
        part.reject_rest(BRIDGE_ADVICE)

    if method == "gen" and scorer != "exact":
        context.notices.append(_scoring_notice(dataset))
    if is_turn_by_turn:
        context.turn_by_turn_datasets.append(dataset["name"])
    # An empty list of choices says that columns named A and B are no options.
    return without_blanks(dataset) | {"choices": dataset["choices"]}


def _take_file(section: ConfigSection, loader: str) -> str:
    path = section.take("path")
    section.ignore("local_mode")
    if loader == "HFDataset":
        data_file = section.take("data_files")
        section.allow_only("split", "train")
        if path not in ("json", "csv", "parquet") or not isinstance(data_file, str):
            raise section.error(f"HFDataset is supported only for one file, given as data_files. {BRIDGE_ADVICE}")
        return data_file
    if not isinstance(path, str):
        raise section.error("it needs the 'path' of its file.")
    if file_name := section.take("file_name"):
        return f"{path.rstrip('/')}/{file_name}"
    return path


def _take_method(inferencer: ConfigSection) -> str:
    class_name = inferencer.take_type("GenInferencer")
    if class_name not in _METHOD_OF_INFERENCER:
        supported = " or ".join(_METHOD_OF_INFERENCER)
        raise inferencer.error(f"{class_name} is not supported. Use {supported}. {BRIDGE_ADVICE}")
    return _METHOD_OF_INFERENCER[class_name]


def _take_scorer(evaluation: ConfigSection, method: str, context: TranslationContext) -> Any:
    evaluator = evaluation.take_section("evaluator")
    postprocessor = context.take_postprocessor(evaluation)
    evaluation.ignore("pred_role", "num_gpus")
    scorer = translate_evaluator(evaluator, context, dataset_postprocessor=postprocessor)
    if method == "gen":
        return scorer
    if scorer not in ("exact", "choice"):
        raise evaluation.error(f"with PPLInferencer, only AccEvaluator is supported. {BRIDGE_ADVICE}")
    return "choice"


def _take_test_range(reader: ConfigSection) -> int | None:
    try:
        return parse_test_range(reader.take("test_range", "[:]"))
    except ValueError as error:
        raise reader.error(f"{error}. Take the first samples with '[:N]'. {BRIDGE_ADVICE}") from None


def _take_generation(inferencer: ConfigSection) -> dict[str, Any]:
    inferencer.ignore("max_seq_len", "batch_size")
    return without_blanks({"max_tokens": inferencer.take("max_out_len"), "stop": inferencer.take("stopping_criteria")})


def _take_repeats(section: ConfigSection) -> dict[str, Any]:
    return {"repeats": section.take("n"), "k": as_k_list(section.take("k"))}


def _scoring_notice(dataset: Mapping[str, Any]) -> str:
    scorer = dataset["scorer"]
    scorer_name = scorer if isinstance(scorer, str) else next(iter(scorer))
    return f"Dataset {dataset['name']!r}: our {scorer_name} scorer reads its replies, in its own way."


def _join_subsets(datasets: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """Make one dataset of the stand-ins for a benchmark's subsets, if the config treats them all alike."""
    groups: dict[object, list[dict[str, Any]]] = {}
    for position, dataset in enumerate(datasets):
        name = _benchmark_name(dataset)
        # Any other dataset is a group by itself.
        key = (name, dataset["from"]) if name else position
        groups.setdefault(key, []).append(dataset)

    joined = []
    for members in groups.values():
        first = members[0]
        name = _benchmark_name(first)
        if name is None or any(_shared_settings(member) != _shared_settings(first) for member in members):
            joined += members
            continue
        subsets = [member["subsets"][0] for member in members]
        has_all_subsets = len(set(subsets)) == len(built_in_datasets(first["from"]))
        joined.append(without_blanks(first | {"name": name, "subsets": None if has_all_subsets else subsets}))
    return joined


def _shared_settings(dataset: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in dataset.items() if key not in ("name", "subsets")}


def _benchmark_name(dataset: Mapping[str, Any]) -> str | None:
    """For a subset's stand-in, return its benchmark's name with whatever the config has added to the label."""
    benchmark = read_usual_name(dataset.get("from", ""))
    if not benchmark or len(dataset.get("subsets", ())) != 1:
        return None
    label = subset_abbr(benchmark, dataset["subsets"][0])
    return str(dataset["name"]).replace(label, benchmark.family) if label in dataset["name"] else None
