"""A config's datasets, as a spec's."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.datasets.opencompass_names import read_usual_name
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.opencompass.configs.bundled import CATALOG, usual_datasets
from airflow_compass.opencompass.configs.evaluators import has_options, read_scorer
from airflow_compass.opencompass.configs.templates import BRIDGE, whole_template
from airflow_compass.opencompass.configs.values import Context, Keys, located, short_name, without_blanks
from airflow_compass.opencompass.custom_datasets import custom_dataset

_FILE_LOADERS = ("CustomDataset", "JsonlDataset", "HFDataset")
_METHODS = {"GenInferencer": "gen", "PPLInferencer": "ppl"}


def translate_datasets(listed: Sequence[Any], where: str, context: Context) -> list[dict[str, Any]]:
    datasets, folder = [], context.folder
    for position, values in enumerate(listed):
        if isinstance(values, str):
            datasets.append(named_dataset(values, folder))
            continue
        keys = Keys(values, f"{where}[{position}]")
        label = (values or {}).get("abbr")
        keys.where += f" ({label})" if label else ""
        kind = keys.kind()
        if kind == short_name(CATALOG):
            datasets.append(_from_catalog(keys))
        elif kind in _FILE_LOADERS:
            datasets.append(_from_file(keys, kind, context))
        elif kind:
            raise keys.error(f"the loader {kind} is not supported. Use {' or '.join(_FILE_LOADERS)}. {BRIDGE}")
        elif "name" in (values or {}):
            datasets.append(keys.rest())
        else:
            given = keys.rest()
            paths = {key: located(given[key], folder) for key in ("path", "meta_path") if given.get(key)}
            datasets.append(custom_dataset(given | paths))
    return _with_subsets_joined(datasets)


def named_dataset(name: str, folder: Path) -> dict[str, Any]:
    """One of the catalog, or of a bridge."""
    tool, colon, target = name.partition(":")
    if colon and target.endswith((".py", ".yaml")):
        return {"name": f"{tool}:{Path(target).stem}", "from": f"{tool}:{located(target, folder)}"}
    return {"name": name}


def _from_catalog(keys: Keys) -> dict[str, Any]:
    config, subset = keys.take("config"), keys.take("subset")
    fix = f"Our catalog stands in for {config}, and has no such part. {BRIDGE}"
    reader, infer, evaluation = keys.part("reader_cfg"), keys.part("infer_cfg"), keys.part("eval_cfg")
    inferencer = infer.part("inferencer")
    inferencer.skip("max_seq_len", "batch_size")
    dataset = {
        "name": keys.take("abbr"),
        "from": config,
        "subsets": subset and [subset],
        "first": _first_rows(reader),
        "generation": _generation(inferencer),
        **_repeats(keys),
    }
    for part in (inferencer, reader, infer, evaluation, keys):
        part.finish(fix)
    return without_blanks(dataset)


def _with_subsets_joined(datasets: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The stand-ins for one benchmark's subsets become one dataset, if the config treats them all alike."""
    families: dict[object, list[dict[str, Any]]] = {}
    for position, dataset in enumerate(datasets):
        name = _family_name(dataset)
        families.setdefault((name, dataset["from"]) if name else position, []).append(dataset)
    joined = []
    for first, *others in families.values():
        name, own_parts = _family_name(first), {"name": None, "subsets": None}
        if name is None or any(other | own_parts != first | own_parts for other in others):
            joined += [first, *others]
            continue
        subsets = [own["subsets"][0] for own in (first, *others)]
        whole = len(set(subsets)) == len(usual_datasets(first["from"]))
        joined.append(without_blanks(first | {"name": name, "subsets": None if whole else subsets}))
    return joined


def _family_name(dataset: Mapping[str, Any]) -> str | None:
    """For a subset's stand-in: its benchmark's name, with whatever the config has added to the label."""
    usual = read_usual_name(dataset.get("from", ""))
    if not usual or len(dataset.get("subsets", ())) != 1:
        return None
    label = usual.label.format(dataset["subsets"][0].replace(" ", "_"))
    return str(dataset["name"]).replace(label, usual.family) if label in dataset["name"] else None


def _from_file(keys: Keys, loader: str, context: Context) -> dict[str, Any]:
    path = located(_file_of(keys, loader), context.folder)
    reader, infer, evaluation = keys.part("reader_cfg"), keys.part("infer_cfg"), keys.part("eval_cfg")
    answer, inferencer = reader.take("output_column"), infer.part("inferencer")
    if not answer:
        raise reader.error("it needs an output_column, which holds the references.")
    if (kind := inferencer.kind("GenInferencer")) not in _METHODS:
        raise inferencer.error(f"{kind} is not supported. Use {' or '.join(_METHODS)}. {BRIDGE}")
    is_raw = infer.peek("prompt_template").kind() == "RawPromptTemplate"
    template = whole_template(infer, read_rows(path, None, [answer]), answer)
    scorer = read_scorer(evaluation.part("evaluator"), evaluation.part("pred_postprocessor").kind(), context)
    if kind == "PPLInferencer":
        if scorer not in ("exact", "choice"):
            raise evaluation.error(f"with PPLInferencer, only AccEvaluator is supported. {BRIDGE}")
        scorer = "choice"
    evaluation.skip("pred_role", "num_gpus")
    given = {"abbr": keys.take("abbr"), "path": path, "template": template, "output_column": answer}
    given |= {"infer_method": _METHODS[kind], "data_type": "mcq" if has_options(scorer) else "qa"}
    dataset = custom_dataset(given | {"input_columns": reader.take("input_columns")})
    dataset |= {"scorer": scorer, "first": _first_rows(reader), "generation": _generation(inferencer), **_repeats(keys)}
    # One file is both splits.
    reader.skip("train_split", "test_split")
    inferencer.skip("max_seq_len", "batch_size")
    for part in (inferencer, reader, infer, evaluation, keys):
        part.finish(BRIDGE)
    if scorer != "exact" and kind == "GenInferencer":
        context.notices.append(_our_scoring(dataset))
    context.raw += [dataset["name"]] * is_raw
    # An empty list of choices says that columns named A and B are no options.
    return without_blanks(dataset) | {"choices": dataset["choices"]}


def chatml_dataset(values: Any, where: str, context: Context) -> dict[str, Any]:
    keys = Keys(values, where)
    dataset = {"name": keys.take("abbr"), "path": keys.take("path"), "messages": "question", "answer": "answer"}
    if not (dataset["name"] and dataset["path"] and keys.peek("evaluator").kind()):
        raise keys.error("it needs an abbr, a path and an evaluator with a type.")
    dataset |= {"path": located(dataset["path"], context.folder), "first": _first_rows(keys), **_repeats(keys)}
    dataset["scorer"] = read_scorer(keys.part("evaluator"), "", context)
    keys.finish()
    context.notices.append(f"{_our_scoring(dataset)} All its messages are sent, with no request for a boxed answer.")
    context.raw.append(dataset["name"])
    return without_blanks(dataset)


def _our_scoring(dataset: Mapping[str, Any]) -> str:
    scorer = dataset["scorer"] if isinstance(dataset["scorer"], str) else next(iter(dataset["scorer"]))
    return f"Dataset {dataset['name']!r}: our {scorer} scorer reads its replies, in its own way."


def _file_of(keys: Keys, loader: str) -> str:
    path = keys.take("path")
    keys.skip("local_mode")
    if loader == "HFDataset":
        files = keys.take("data_files")
        keys.only("split", "train")
        if path not in ("json", "csv", "parquet") or not isinstance(files, str):
            raise keys.error(f"HFDataset is supported only for one file, given as data_files. {BRIDGE}")
        return files
    if not isinstance(path, str):
        raise keys.error("it needs the 'path' of its file.")
    return f"{path.rstrip('/')}/{name}" if (name := keys.take("file_name")) else path


def _first_rows(reader: Keys) -> int | None:
    given = reader.take("test_range", "[:]")
    if not (found := re.fullmatch(r"\[0?:(\d*)\]", str(given).replace(" ", ""))):
        raise reader.error(f"the test_range {given!r} is not supported. Take the first samples with '[:N]'. {BRIDGE}")
    return int(found[1]) if found[1] else None


def _generation(inferencer: Keys) -> dict[str, Any]:
    return without_blanks({"max_tokens": inferencer.take("max_out_len"), "stop": inferencer.take("stopping_criteria")})


def _repeats(keys: Keys) -> dict[str, Any]:
    k = keys.take("k")
    return {"repeats": keys.take("n"), "k": [k] if isinstance(k, int) else k}
