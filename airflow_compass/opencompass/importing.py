"""Making a run of ours from one of OpenCompass's, which stays as it is."""

import fnmatch
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, suggest
from airflow_compass.opencompass.export.predictions import options_of
from airflow_compass.opencompass.foreign_replies import ORIGIN, foreign_model, method_of, reply_of
from airflow_compass.opencompass.run_folders import ForeignRun, Judged, judged_by_opencompass, repeats_in
from airflow_compass.records import (
    LETTERS,
    Decoding,
    Message,
    Plan,
    PlannedDataset,
    PlannedScorer,
    PlannedSubset,
    Reply,
    Sample,
    Verdict,
)
from airflow_compass.results.reader import RunReader
from airflow_compass.results.requests import shard_names
from airflow_compass.scoring import open_scorer, plan_scorer
from airflow_compass.spec import Spec, validate
from airflow_compass.stages.evaluate import evaluate_shard
from airflow_compass.stages.plan.sharding import Work, cut_shards
from airflow_compass.store import RunFolder, WorkDir
from airflow_compass.store.samples import Samples
from airflow_compass.version import __version__

log = logging.getLogger(__name__)

_THEIR_SCORER = PlannedScorer(name=ORIGIN, version="1")
_OPTION_LINE = re.compile(r"^\(?([A-Z])[.):] ?(.*)$", re.M)


@dataclass
class _Dataset:
    planned: PlannedDataset
    references: list[Any]
    replies: dict[str, str] = field(default_factory=dict)
    """The digest of each model's."""


def import_run(source: ForeignRun, runs: WorkDir, board: str, scorers: Mapping[str, str]) -> tuple[RunFolder, Plan]:
    """`scorers` has one of ours for a pattern of datasets' names. The other datasets keep OpenCompass's verdicts."""
    names = list(dict.fromkeys(name for model in source.models for name in source.datasets(model)))
    for pattern in scorers:
        if not fnmatch.filter(names, pattern):
            raise InputError(f"{source.location} has no dataset {pattern!r}. {suggest(pattern, names)}")
    if source.time is None:
        raise InputError(f"{source.location}: its name must hold the run's time, such as 20260131_120000. Rename it.")
    run = RunFolder(runs.location / f"{source.time}_{ORIGIN}_{digest(str(source.location))[:6]}")
    notices = [f"Imported from OpenCompass's run {source.location}."]
    with run.removed_unless_planned():
        datasets = {}
        for name in names:
            given = next((own for pattern, own in [*scorers.items()][::-1] if fnmatch.fnmatchcase(name, pattern)), None)
            if dataset := _read(source, name, plan_scorer(given, f"--scorer {given}") if given else None, run, notices):
                datasets[name] = dataset
        for notice in notices[1:]:
            log.warning("%s", notice)
        if not datasets:
            raise InputError(f"{source.location} holds nothing that can be imported.")
        plan = _plan(source, datasets, run, board, notices)
    _fill(source, datasets, run, plan)
    return run, plan


def _read(
    source: ForeignRun, name: str, scorer: PlannedScorer | None, run: RunFolder, notices: list[str]
) -> _Dataset | None:
    dataset = None
    for model in (own for own in source.models if name in source.datasets(own)):
        records, result = source.records(model, name), source.result(model, name)
        repeats, references = repeats_in(result), [_reference(record) for record in records]
        replies = [reply for record in records if (reply := reply_of(record))]
        try:
            if not records or len(replies) < len(records) or len(records) % repeats:
                raise InputError("not each of its records holds one reply")
            judged = None if scorer else judged_by_opencompass(result, records)
            if dataset and (references, repeats) != (dataset.references, dataset.planned.repeats):
                raise InputError(f"its questions differ from those of {next(iter(dataset.replies))}")
        except InputError as error:
            fix = f" To score it here, give --scorer {name}=SCORER." * (not scorer)
            notices.append(f"{model} on {name} is left out: {error}.{fix}")
            continue
        if dataset is None:
            samples = [_sample(at, records[at], replies[at]) for at in range(len(records) // repeats)]
            planned = _planned(source, name, samples, method_of(records[0]), repeats, scorer, judged)
            run.write_samples(planned.content, Samples(samples))
            dataset = _Dataset(planned, references)
        dataset.replies[model] = digest([reply.model_dump() for reply in replies])
    return dataset


def _reference(record: Mapping[str, Any]) -> Any:
    labels, gold = list(options_of(record)), record.get("gold")
    return LETTERS[labels.index(str(gold))] if str(gold) in labels[: len(LETTERS)] else gold


def _sample(index: int, record: Mapping[str, Any], reply: Reply) -> Sample:
    question = [Message(role="user", content=reply.prompt)] if isinstance(reply.prompt, str) else reply.prompt
    continuations, choices = [option.text for option in reply.options], list[str]()
    for letter, text in _OPTION_LINE.findall("\n".join(own["content"] for own in question)):
        # Those of the examples come first, and each question starts again at A.
        choices = [text] if letter == "A" else [*choices, text] if letter == LETTERS[len(choices) % 26] else choices
    choices = continuations or choices * (len(choices) > 1)
    return Sample(
        index=index, question=question, choices=choices, continuations=continuations, reference=_reference(record)
    )


def _planned(
    source: ForeignRun,
    name: str,
    samples: Sequence[Sample],
    method: Any,
    repeats: int,
    scorer: PlannedScorer | None,
    judged: Judged | None,
) -> PlannedDataset:
    metrics = [judged.metric] if judged else []
    if scorer:
        metrics = _checked(scorer, samples, method, f"{source.location}, {name}")
    content = digest([sample.model_dump() for sample in samples])
    # Its version stands for the template, which each model renders in its own way. It covers no data.
    version = source.versions.get(name)
    asked = [version, [sample.reference for sample in samples]] if version else content
    protocol = digest(ORIGIN, name, asked, method, (scorer or _THEIR_SCORER).model_dump(), metrics)
    return PlannedDataset(
        name=_safe(name),
        content=content,
        protocol=protocol,
        method=method,
        scorer=scorer or _THEIR_SCORER,
        metrics=metrics,
        repeats=repeats,
        subsets=[PlannedSubset(name=None, samples=len(samples), protocol=protocol)],
        mean_prompt_length=0,
    )


def _checked(planned: PlannedScorer, samples: Sequence[Sample], method: str, where: str) -> list[str]:
    """Returns the scorer's metrics."""
    scorer = open_scorer(planned)
    if method not in scorer.methods:
        raise InputError(f"{where}: the {planned.name} scorer cannot score the method {method}.")
    for sample in samples:
        objection = (
            "it has no gold" if scorer.needs_reference and sample.reference is None else scorer.objection(sample)
        )
        if not objection and planned.name == "choice" and sample.reference not in list(LETTERS[: len(sample.choices)]):
            objection = f"its gold {sample.reference!r} is no option's letter"
        if objection:
            raise InputError(
                f"{where}, record {sample.index}: {objection}. Choose another scorer, or use -r with the config."
            )
    scorer.require_tools(samples)
    return list(scorer.metrics or ())


def _plan(source: ForeignRun, datasets: Mapping[str, _Dataset], run: RunFolder, board: str, notices: list[str]) -> Plan:
    of_model = {model: [own for own in datasets.values() if model in own.replies] for model in source.models}
    of_model = {model: own for model, own in of_model.items() if own}
    given = {
        "name": board,
        "models": [
            {"name": _safe(model), "backend": "recorded", "model": model, "datasets": [own.planned.name for own in its]}
            for model, its in of_model.items()
        ],
        "datasets": [{"name": own.planned.name, "path": str(source.location)} for own in datasets.values()],
    }
    spec = validate(Spec, given, str(source.location))
    models = [
        foreign_model(own, digest([dataset.replies[own.model] for dataset in of_model[own.model]]))
        for own in spec.models
    ]
    work = [Work(model, dataset.planned, Decoding()) for model in models for dataset in of_model[model.spec.model]]
    plan = Plan(
        **{
            key: getattr(spec, key)
            for key in ("name", "seed", "allow_failed", "cache_dir", "groups", "gates", "quality")
        },
        run=run.name,
        models={model.spec.name: model for model in models},
        datasets={own.planned.name: own.planned for own in datasets.values()},
        shards=cut_shards(work, spec.sharding, spec.seed, None),
        notices=notices,
        versions={"airflow-compass": __version__},
    )
    run.write_plan(plan, spec)
    return plan


def _fill(source: ForeignRun, datasets: Mapping[str, _Dataset], run: RunFolder, plan: Plan) -> None:
    theirs = {own.planned.name: name for name, own in datasets.items()}
    for shard in plan.shards:
        dataset = plan.datasets[shard.pieces[0].dataset]
        pair = plan.models[shard.model].spec.model, theirs[dataset.name]
        records, names = source.records(*pair), list(shard_names(plan, shard))
        rows = [name.repeat * dataset.samples + name.position for name in names]
        run.write_replies(shard, [reply for row in rows if (reply := reply_of(records[row]))], {})
        if dataset.scorer != _THEIR_SCORER:
            evaluate_shard(run, plan, shard)
            continue
        judged = judged_by_opencompass(source.result(*pair), records)
        inference = RunReader(run, plan).require_replies(shard)
        verdicts = [
            Verdict(
                name=name, status="correct" if right else "wrong", scores={dataset.metrics[0]: right}, extracted=answer
            )
            for name, (answer, right) in zip(names, (judged.verdicts[row] for row in rows), strict=True)
        ]
        run.write_verdicts(shard, inference.content, verdicts)


def _safe(name: str) -> str:
    return re.sub(r"[^\w.+=@-]|^\W", "_", name)
