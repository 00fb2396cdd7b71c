"""Plan: find every mistake that needs no model, store the samples, and cut the work into shards."""

import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_compass.datasets import Dataset, load_dataset
from airflow_compass.digest import digest
from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import Decoding, Plan, PlannedDataset, PlannedModel, PlannedSubset
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.pooled import UNBOUNDED
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.stages.backends import Backends
from airflow_compass.stages.gate import check_gates
from airflow_compass.stages.judge_plan import as_judged, check_judging, with_generation
from airflow_compass.stages.quality import inspect_dataset
from airflow_compass.stages.sharding import Work, cut_shards
from airflow_compass.store import ReplyCache, RunFolder
from airflow_compass.store.samples import Samples
from airflow_compass.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stored:
    planned: PlannedDataset
    loaded: Dataset
    """Without its samples, so that only one dataset's are in memory at a time."""


def plan_run(spec: Spec, run: RunFolder, backends: Backends, *, most_shards: int | None = None) -> Plan:
    used = {name for model in spec.models for name in model.datasets or [dataset.name for dataset in spec.datasets]}
    datasets = {
        given.name: _store(load_dataset(given, spec.seed), spec, run) for given in spec.datasets if given.name in used
    }
    _check_groups(spec, {name: stored.planned for name, stored in datasets.items()})
    check_judging(spec, {name: stored.planned for name, stored in datasets.items()})
    notices = [notice for dataset in datasets.values() for notice in dataset.loaded.notices]
    judge = None
    if spec.judge and any(stored.planned.judged for stored in datasets.values()):
        judge = with_generation(_plan_model(spec.judge, [], spec, run, backends, notices))
    models: dict[str, PlannedModel] = {}
    work: list[Work] = []
    for given in spec.models:
        own = [stored for name, stored in datasets.items() if name in (given.datasets or datasets)]
        try:
            model = _plan_model(given, own, spec, run, backends, notices)
        except CompassError as error:
            if not given.optional:
                raise
            model = PlannedModel(spec=given, ingredients={}, source=given.model, reuse="never", unavailable=str(error))
            notices.append(f"The optional model {given.name!r} is left out. {error}")
        models[given.name] = model
        work += [Work(model, stored.planned, _decoding(model, stored, notices)) for stored in own]
    asked = {(own.model.spec.name, own.dataset.name): (own.model.fingerprint, own.decoding.digest) for own in work}
    planned = {
        name: as_judged(stored.planned, judge, asked.get((stored.planned.baseline or "", name)))
        for name, stored in datasets.items()
    }
    work = [replace(own, dataset=planned[own.dataset.name]) for own in work]
    check_gates(spec, planned, run)
    plan = Plan(
        run=run.name,
        name=spec.name,
        seed=spec.seed,
        allow_failed=spec.allow_failed,
        max_cost=spec.max_cost,
        cache_dir=spec.cache_dir,
        models=models,
        judge=judge,
        datasets=planned,
        shards=cut_shards(work, spec.sharding, spec.seed, most_shards),
        groups=spec.groups,
        gates=spec.gates,
        quality=spec.quality,
        outputs=spec.outputs,
        notices=notices,
        versions={"airflow-compass": __version__, "python": platform.python_version()},
    )
    run.write_plan(plan, spec.model_copy(update={"models": [model.spec for model in models.values()]}))
    for notice in notices:
        log.warning("%s", notice)
    return plan


def _plan_model(
    given: ModelSpec, datasets: Sequence[_Stored], spec: Spec, run: RunFolder, backends: Backends, notices: list[str]
) -> PlannedModel:
    backend = backends.open(given, run.cache_root(spec.cache_dir))
    if spec.max_cost is not None and backend.BILLS and not given.prices:
        raise InputError(f"Model {given.name!r}: max_cost needs its prices, such as {{input: 0.5, output: 2}}.")
    model = backend.resolve()
    notices += backend.check_work({stored.planned.name: stored.planned for stored in datasets})
    if ReplyCache(run.reply_root(model, spec.cache_dir), model.fingerprint).is_empty():
        notices += backend.probe()
    if model.reuse == "within_run":
        notices.append(
            f"Model {given.name!r} has no revision, so its replies are reused only within this run. "
            "To reuse them across runs, set a revision, and change it whenever the model changes."
        )
    return model


def _store(dataset: Dataset, spec: Spec, run: RunFolder) -> _Stored:
    how = (dataset.method, dataset.scorer.name.rpartition(":")[2], dataset.scorer.settings, dataset.scorer.version)
    scorer = open_scorer(dataset.scorer)
    scorer.require_tools(dataset.samples)
    average = dataset.entry.average if dataset.entry else "samples"
    contents = dataset.samples.subsets
    # A subset's protocol must not depend on which others were chosen.
    own_scorers = dataset.scorer.settings.get("scorers", {})
    content = digest(contents)
    run.images.write(dataset.images)
    run.write_samples(content, dataset.samples)
    planned = PlannedDataset(
        name=dataset.spec.name,
        content=content,
        protocol=digest(content, *how, *[average] * (average != "samples")),
        method=dataset.method,
        scorer=dataset.scorer,
        metrics=list(dataset.metrics or ()),
        repeats=dataset.rotations or dataset.spec.repeats,
        average=average,
        k=sorted(set(dataset.spec.k or ())),
        circular=bool(dataset.rotations),
        has_images=bool(dataset.images),
        judged=scorer.uses_judge,
        baseline=scorer.baseline,
        subsets=[
            PlannedSubset(
                name=name, samples=count, protocol=digest(own, *([how[0], own_scorers[name]] if own_scorers else how))
            )
            for name, count, own in contents
        ],
        mean_prompt_length=dataset.samples.characters // len(dataset.samples),
    )
    findings = inspect_dataset(dataset, planned, spec, run)
    return _Stored(planned, replace(dataset, samples=Samples(()), images={}, notices=[*dataset.notices, *findings]))


def _check_groups(spec: Spec, datasets: Mapping[str, PlannedDataset]) -> None:
    for group, members in spec.groups.items():
        for name in members.keys() & datasets.keys():
            if metric := next((own for own in datasets[name].metrics[:1] if own in UNBOUNDED), None):
                raise InputError(f"groups.{group}: the {metric} of {name!r} is no score from 0 to 100. Take it out.")


def _decoding(model: PlannedModel, stored: _Stored, notices: list[str]) -> Decoding:
    dataset, where = stored.planned, f"Model {model.spec.name!r} on {stored.planned.name!r}"
    if model.unavailable:
        return Decoding()
    if dataset.has_images and not model.sees_images:
        raise InputError(
            f"{where}: the dataset has images, which this model cannot be shown. Use a chat model that reads them, on "
            "an API, transformers or vllm. To ask without them, set images: [] on the dataset."
        )
    if dataset.method not in model.methods:
        raise InputError(
            f"{where}: the {model.spec.backend} backend gives no likelihoods, which the method {dataset.method} "
            "needs. All models get the same method, so set method: gen on the dataset."
        )
    if dataset.method != "gen" and dataset.scorer.name == "next_words" and model.spec.backend != "transformers":
        raise InputError(
            f"{where}: the {model.spec.backend} backend does not tell whether a continuation is the greedy one. "
            "Set method: gen on the dataset."
        )
    if dataset.method != "gen":
        return Decoding()
    suggested = stored.loaded.suggested_generation(chat=model.spec.chat is not False)
    given = model.spec.generation.then(stored.loaded.spec.generation)
    decoding = Decoding.of(suggested.then(given))
    if given.max_tokens is None:
        decoding = decoding.model_copy(update={"subset_max_tokens": stored.loaded.subset_max_tokens})
    if model.window and model.reply_shares_window and decoding.max_tokens >= model.window:
        raise InputError(
            f"{where}: max_tokens is {decoding.max_tokens}, which leaves no room for a prompt in the model's window "
            f"of {model.window} tokens. Lower generation.max_tokens."
        )
    if decoding.max_tokens < (suggested.max_tokens or 0):
        notices.append(
            f"{where}: max_tokens is {decoding.max_tokens}, below the catalog's {suggested.max_tokens}, "
            "so replies may be cut off."
        )
    if dataset.repeats > 1 and not dataset.circular and not decoding.temperature and model.reuse != "never":
        notices.append(f"{where}: the temperature is 0, so its {dataset.repeats} repeats will hardly differ.")
    return decoding
