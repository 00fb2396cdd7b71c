"""A dataset whose prompts and scoring are another tool's: opencompass:<config> or lm_eval:<task>."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from airflow_compass.bridges.calling import call
from airflow_compass.datasets.drawing import chosen_indexes
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.loading import Dataset
from airflow_compass.errors import CompassError, InputError, abridged, no_such_file, suggest
from airflow_compass.records import Preamble, Sample, Wording
from airflow_compass.scoring import plan_scorer
from airflow_compass.spec import DatasetSpec, Generation, Section, validate
from airflow_compass.spec.base import Texts
from airflow_compass.store.samples import Samples

log = logging.getLogger(__name__)

_KEYS = {"name", "from", "subsets", "limit", "first", "shots", "method", "scorer", "repeats", "k", "generation"}


class _Choice(Section):
    metrics: Texts


def load_bridged(given: DatasetSpec, tool: str, target: str, seed: int) -> Dataset:
    where = f"Dataset {given.name!r}"
    if others := sorted(given.model_dump(exclude_defaults=True).keys() - _KEYS):
        raise InputError(f"{where}: {tool} decides how it is asked, so {others[0]} has no effect. Remove it.")
    wanted = _wanted_metrics(given, where)
    if target.endswith((".py", ".yaml")) and not Path(target).is_file():
        raise no_such_file(f"{where}: its definition", target)
    log.info("%s: asking %s for its prompts.", where, tool)
    try:
        answer = call(tool, "ask", target=target, subsets=given.subsets, limit=given.first, shots=given.shots)
    except CompassError as error:
        raise type(error)(f"{where}: {error}") from None
    for name in given.subsets or ():
        if name not in answer["subsets"]:
            raise InputError(f"{where} has no subset {name!r}. {suggest(name, answer['subsets'])}")
    parts, divided = answer["parts"], len(answer["subsets"]) > 1
    method, generation, repeats = (_shared(parts, key, where) for key in ("method", "generation", "repeats"))
    if given.method not in (None, method):
        raise InputError(f"{where}: {tool} asks it by the method {method}, not {given.method}. Remove method.")
    metrics, notices = _metrics(parts, wanted, where)
    if len(parts) > 1:
        notices.append(f"{where}: its total is the mean of all its {answer['average']}.")
    settings = {"tool": tool, "tool_version": answer["version"], "metrics": metrics}
    preamble = Preamble(verbatim=method != "gen")
    # As in the tools, a task's own settings beat the model's.
    own = {
        "generation": validate(Generation, generation, where).then(given.generation),
        "repeats": given.repeats if given.repeats > 1 else repeats or 1,
    }
    return Dataset(
        spec=given.model_copy(update=own),
        entry=_entry(given.name, tool, answer),
        method=method,
        scorer=plan_scorer({"bridge": settings}, where).model_copy(update={"source": target}),
        metrics=tuple(metrics),
        samples=Samples(
            _sample(part["name"] if divided else None, index, part["samples"][index], preamble)
            for part in parts
            for index in _chosen(given, part["samples"], seed)
        ),
        notices=notices,
        min_tokens=_shared(parts, "min_tokens", where) or 0,
        subsets=[part["name"] if divided else "" for part in parts],
    )


def _chosen(given: DatasetSpec, samples: Sequence[dict[str, Any]], seed: int) -> list[int]:
    """A sample's key is a hash of the tool's document, which its drawn examples do not change."""
    contents = (sample["row"].get("key", sample["base"]) for sample in samples)
    return sorted(chosen_indexes(given, contents, len(samples), seed))


def _wanted_metrics(given: DatasetSpec, where: str) -> list[str] | None:
    if given.scorer is None:
        return None
    if not isinstance(given.scorer, dict) or list(given.scorer) != ["bridge"]:
        raise InputError(f"{where}: its tool scores it. Remove scorer, or write {{bridge: {{metrics: [...]}}}}.")
    return validate(_Choice, given.scorer["bridge"] or {}, f"{where}, scorer bridge").metrics


def _shared(parts: Sequence[dict[str, Any]], key: str, where: str) -> Any:
    for part in parts:
        if part.get(key) != parts[0].get(key):
            raise InputError(
                f"{where}: its subsets {parts[0]['name']!r} and {part['name']!r} differ in their {key}. "
                "List it once for each kind, with a name, from and subsets."
            )
    return parts[0].get(key)


def _metrics(parts: Sequence[dict[str, Any]], wanted: list[str] | None, where: str) -> tuple[list[str], list[str]]:
    offered = [[*part["metrics"], *part.get("optional", ())] for part in parts]
    possible = [metric for metric in offered[0] if all(metric in own for own in offered)]
    chosen = wanted or [metric for metric in possible if all(metric in part["metrics"] for part in parts)]
    known = dict.fromkeys(metric for part in parts for metric in (*part["metrics"], *part["left_out"]))
    if not chosen or not set(chosen) <= set(possible):
        refused = abridged(metric for metric in wanted or known if metric not in possible)
        fix = f"Choose among {abridged(possible)}, with scorer: {{bridge: {{metrics: [...]}}}}." if possible else ""
        raise InputError(
            f"{where}: the bridge cannot report {refused}. It needs a metric that every subset has, "
            f"that is the mean of the samples' scores, and for which higher is better. {fix}".strip()
        )
    left_out = [metric for metric in known if metric not in chosen]
    return chosen, [f"{where}: these metrics are left out: {abridged(left_out)}."] * bool(left_out and not wanted)


def _sample(subset: str | None, index: int, given: dict[str, Any], preamble: Preamble) -> Sample:
    wordings, previous = {}, given["base"]
    for kind in ("chat", "api"):
        if given.get(kind, previous) != previous:
            wordings[kind], previous = Wording(**given[kind]), given[kind]
    own = {"reference": given["reference"], "row": given["row"], **given["base"]}
    return Sample(subset=subset, index=index, preamble=preamble, wordings=wordings, **own)


def _entry(name: str, tool: str, answer: dict[str, Any]) -> Entry:
    """What plan asks of a public benchmark. The rows have already become samples."""
    unknown = dict.fromkeys(("category", "licence", "citation"), "")
    own = {"average": answer["average"], "max_tokens": answer["max_tokens"], **unknown}
    return Entry(name=name, title=name, source=tool, rows=lambda _: (), settings={}, **own)
