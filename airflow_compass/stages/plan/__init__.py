"""Plan: find every mistake that needs no model, store the samples, and cut the work into shards."""

import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_compass.backends import Backend
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.datasets import Dataset, load_dataset
from airflow_compass.datasets.loading import sample_ids
from airflow_compass.digest import digest
from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import Decoding, Plan, PlannedDataset, PlannedModel, PlannedSubset
from airflow_compass.results.reader import RunReader
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.metrics import declared_directions, higher_is_better, is_unbounded, tried_metrics
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.stages.plan.gates import check_gates, gated_datasets
from airflow_compass.stages.plan.judge import as_judged, check_judging, with_generation
from airflow_compass.stages.plan.quality import inspect_dataset
from airflow_compass.stages.plan.sharding import Work, cut_shards
from airflow_compass.store import ReplyCache, RunFolder
from airflow_compass.store.samples import Samples
from airflow_compass.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Stored:
    planned: PlannedDataset
    loaded: Dataset
    """Without its samples, so that only one dataset's are in memory at a time."""
    metrics: list[str]
    """Those of its scorer, as far as they are known."""


def plan_run(spec: Spec, run: RunFolder, backends: BackendPool, *, most_shards: int | None = None) -> Plan:
    used = {name for model in spec.models for name in model.datasets or [dataset.name for dataset in spec.datasets]}
    datasets = {
        given.name: _store(load_dataset(given, spec.seed), spec, run) for given in spec.datasets if given.name in used
    }
    _check_groups(spec, datasets)
    check_judging(spec, {name: stored.planned for name, stored in datasets.items()})
    notices = [notice for dataset in datasets.values() for notice in dataset.loaded.notices]
    judge = None
    if spec.judge and any(stored.planned.judged for stored in datasets.values()):
        judge = with_generation(_plan_model(spec.judge, [], spec, run, backends, notices))
        for stored in datasets.values():
            _check_ids(backends.open(spec.judge, run.cache_root(spec.cache_dir)), stored, run)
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
    for pair in work:
        if backends.will_ask(pair.model.spec):
            notices += _check_repeats(pair, spec)
    asked = {(own.model.spec.name, own.dataset.name): (own.model.fingerprint, own.decoding.digest) for own in work}
    planned = {
        name: as_judged(stored.planned, judge, asked.get((stored.planned.baseline or "", name)))
        for name, stored in datasets.items()
    }
    work = [replace(own, dataset=planned[own.dataset.name]) for own in work]
    check_gates(spec, planned, {name: stored.metrics for name, stored in datasets.items()}, run)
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
    given: ModelSpec, datasets: Sequence[_Stored], spec: Spec, run: RunFolder, backends: BackendPool, notices: list[str]
) -> PlannedModel:
    backend = backends.open(given, run.cache_root(spec.cache_dir))
    if spec.max_cost is not None and backend.BILLS and not given.prices:
        raise InputError(f"Model {given.name!r}: max_cost needs its prices, such as {{input: 0.5, output: 2}}.")
    model = backend.resolve()
    notices += backend.check_work({stored.planned.name: stored.planned for stored in datasets})
    for stored in datasets:
        _check_ids(backend, stored, run)
    if ReplyCache(run.reply_root(model, spec.cache_dir), model.fingerprint).is_empty():
        notices += backend.probe()
    if model.reuse == "within_run":
        notices.append(
            f"Model {given.name!r} has no revision, so its replies are reused only within this run. "
            "To reuse them across runs, set a revision, and change it whenever the model changes."
        )
    return model


def _check_ids(backend: Backend, stored: _Stored, run: RunFolder) -> None:
    samples = RunReader(run).stored_samples(stored.planned.content, 0, stored.planned.samples)
    backend.check_ids(stored.planned.name, sample_ids(stored.loaded.spec, samples))


def _store(dataset: Dataset, spec: Spec, run: RunFolder) -> _Stored:
    how = (dataset.method, dataset.scorer.name.rpartition(":")[2], dataset.scorer.settings, dataset.scorer.version)
    scorer = open_scorer(dataset.scorer)
    scorer.require_tools(dataset.samples)
    average = dataset.entry.average if dataset.entry else "samples"
    contents = dataset.samples.subsets
    # A subset's protocol must not depend on which others were chosen.
    own_scorers = dataset.scorer.settings.get("scorers", {})
    content = digest(contents)
    metrics = _known_metrics(dataset, spec)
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
        directions=declared_directions(dataset, metrics),
        subsets=[
            PlannedSubset(
                name=name,
                samples=count,
                protocol=digest(own, *([how[0], own_scorers[name]] if own_scorers else how)),
                drawn=dataset.samples.drawn.get(name),
            )
            for name, count, own in contents
        ],
        mean_prompt_length=dataset.samples.characters // len(dataset.samples),
    )
    findings = inspect_dataset(dataset, planned, spec, run)
    emptied = replace(dataset, samples=Samples(()), images={}, notices=[*dataset.notices, *findings])
    return _Stored(planned, emptied, metrics)


def _known_metrics(dataset: Dataset, spec: Spec) -> list[str]:
    """A user's scorer may cost money, so it is tried only where a direction depends on its metrics."""
    if not dataset.scorer.is_users:
        return list(dataset.metrics or ())
    compared = any(gate.baseline and dataset.spec.name in gated_datasets(gate, spec) for gate in spec.gates)
    return tried_metrics(dataset) if compared or dataset.spec.metrics else []


def _check_groups(spec: Spec, datasets: Mapping[str, _Stored]) -> None:
    for group, members in spec.groups.items():
        downwards = []
        for name in members:
            if name not in datasets or not datasets[name].metrics:
                continue
            planned, primary = datasets[name].planned, datasets[name].metrics[0]
            if is_unbounded(planned, primary):
                raise InputError(f"groups.{group}: the {primary} of {name!r} is no score from 0 to 100. Take it out.")
            if higher_is_better(planned, primary, primary) is False:
                downwards.append(name)
        if 0 < len(downwards) < len(members):
            raise InputError(
                f"groups.{group}: lower is better on {downwards[0]!r} but not on all its datasets, "
                "so their mean would say nothing. Give each direction a group of its own."
            )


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
    # As in the bridge's tool, an API is not held to it.
    if model.loads_weights and stored.loaded.min_tokens > model.ingredients["options"].get("min_tokens", 0):
        decoding = decoding.model_copy(update={"min_tokens": stored.loaded.min_tokens})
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
    return decoding


def _check_repeats(work: Work, spec: Spec) -> list[str]:
    """Raise if the same reply would be bought again and again, unless the user asked for that. Returns notices."""
    model, dataset = work.model, work.dataset
    if dataset.repeats == 1 or dataset.circular or model.reuse == "never":
        return []
    where = f"Model {model.spec.name!r} on {dataset.name!r}"
    if dataset.method != "gen":
        raise InputError(f"{where}: likelihoods are the same at each of its {dataset.repeats} repeats. Remove repeats.")
    if work.decoding.temperature or model.always_samples:
        return []
    given = next(given for given in spec.datasets if given.name == dataset.name)
    if model.spec.generation.then(given.generation).temperature != 0:
        raise InputError(
            f"{where}: without a temperature, its {dataset.repeats} repeats would buy the same reply each time. "
            "Give the dataset or the model one, such as generation: {temperature: 0.7}. "
            "To see how far greedy replies vary, write temperature: 0."
        )
    return [f"{where}: the temperature is 0, so its {dataset.repeats} repeats will hardly differ."]
