"""Reusing the replies that OpenCompass left in a run's folder, or that a station holds, so as not to ask again."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, no_such_file
from airflow_compass.file_names import file_name
from airflow_compass.opencompass.json_files import read_json_object
from airflow_compass.opencompass.model_identity import model_from_config, model_from_replies, models_in_snapshot
from airflow_compass.opencompass.prediction_files import find_prediction_files, read_predictions
from airflow_compass.opencompass.prediction_replies import ORIGIN, RepliesByPrompt
from airflow_compass.opencompass.station import StationEntry, requests_digest, station_file
from airflow_compass.records import FORMAT, Plan, PlannedDataset, PlannedModel, Reply, Request, Sample, Shard
from airflow_compass.results.reader import Pair, RunReader, shards_by_pair
from airflow_compass.results.usage import count_usage
from airflow_compass.spec import ModelSpec, Sharding, Spec
from airflow_compass.stages.plan.reuse import objection
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.prompt_recipes import compact_for_sample

log = logging.getLogger(__name__)

_ReplySource = Callable[[Request], Reply | None]
"""Gives the reply to each of a pair's requests, if it has one. It must be called for all of them, in order."""

_NO_PREDICTION = Reply(error="OpenCompass left no prediction for this prompt.", retryable=False)


def is_opencompass_run(run: RunFolder) -> bool:
    """Whether the folder holds a run of OpenCompass's, which no plan of ours has taken over."""
    return not run.has_plan() and (run.location / "predictions").exists()


class ReplyReuse:
    """Fills a run's shards with replies that exist already, in OpenCompass's shape.

    They come from the predictions that OpenCompass left in the same folder, or else from a station.

    Args:
        run: The folder of the run to fill. It may be one of OpenCompass's.
        station: The station to read from, if any.
    """

    def __init__(self, run: RunFolder, station: str | None) -> None:
        if station and not Location.of(station).exists():
            raise no_such_file("The station", station)
        self._folder = run
        self._station = station
        self._is_first_reuse = is_opencompass_run(run)
        self._originals = run.location / ORIGIN
        self._claims_file = self._originals / "adopted.json"
        """For each pair, the digest of the model and the requests that first took over its predictions."""

    @property
    def has_sources(self) -> bool:
        """Whether there is anywhere to take replies from."""
        return bool(self._station) or self._is_first_reuse or self._claims_file.exists()

    def require_same_models(self, spec: Spec) -> None:
        """Raise if the run is OpenCompass's, and its predictions cannot count for the spec's models."""
        if not self._is_first_reuse:
            return
        snapshots = self._folder.location / "configs"
        configs = [
            config
            for name in snapshots.names()
            if name.endswith(".py")
            for config in models_in_snapshot((snapshots / name).read())
        ]
        for model in spec.models:
            namesakes = [config for config in configs if config.get("abbr") == model.name]
            # A model that no snapshot describes is checked too, since a gate needs to know its revision.
            for config in namesakes or [{}]:
                if reason := objection(model, None, model_from_config(model, config), needs_revision=spec.is_gated):
                    raise InputError(
                        f"{self._folder.location}: its predictions do not count for the model {model.name!r}, since "
                        f"{reason}. Leave out -r to ask the model, or score the folder as it is with compass import."
                    )

    @contextlib.contextmanager
    def preserve_originals(self) -> Iterator[None]:
        """Keep a copy of OpenCompass's files, which ours will replace. If the block fails, leave all as it was."""
        if not self._is_first_reuse:
            yield
            return
        root = self._folder.location
        names_before = {folder: set((root / folder).names()) for folder in (".", "configs")}
        try:
            for folder in ("predictions", "results"):
                (root / folder).copy_to(self._originals / folder)
            self._claims_file.write(json.dumps({"format": FORMAT}).encode())
            yield
        except BaseException:
            for folder, names in names_before.items():
                for name in set((root / folder).names()) - names:
                    (root / f"{folder}/{name}").remove()
            raise
        log.info("OpenCompass's own predictions and results are kept in %s.", self._originals)

    def adjust_spec(self, spec: Spec) -> Spec:
        """Return the spec with one dataset in each shard, since replies are reused for a whole shard or not at all."""
        if not self.has_sources:
            return spec
        datasets = [dataset.name for dataset in spec.datasets]
        # The predictions keep the names of their parts.
        part_counts = [
            len(self._original_files((model.name, dataset), datasets)) for model in spec.models for dataset in datasets
        ]
        return spec.model_copy(
            update={
                "sharding": (spec.sharding or Sharding()).model_copy(update={"per_model": None}),
                "models": [model.model_copy(update={"sharding": None}) for model in spec.models],
                "outputs": spec.outputs.model_copy(update={"parts": max(spec.outputs.parts, *part_counts)}),
            }
        )

    def identify_model(self, model: ModelSpec, datasets: Sequence[str]) -> tuple[PlannedModel, Location | None]:
        """Return what stands in the plan for a model that is not to be asked, and the station's file that says so.

        The file is None where all of the model's replies come from the run's own folder.
        """
        replies_hash = hashlib.sha256()
        last_entry = None
        for dataset in datasets:
            files = self._original_files((model.name, dataset), datasets)
            if not files and (entry := self._station_entry((model.name, dataset))):
                if exact := entry.exact_replies():
                    return exact.model, entry.file
                files, last_entry = [entry.file], entry
            for file in files:
                replies_hash.update(file.read())
        planned = model_from_replies(model, replies_hash.hexdigest())
        if last_entry is None:
            return planned, None
        spec = model_from_config(model, last_entry.model_config).spec
        return planned.model_copy(update={"spec": spec}), last_entry.file

    def fill_shards(self, plan: Plan, *, allow_partial: bool) -> None:
        """Fill each shard whose replies are all there. `allow_partial` also fills the shards that lack some."""
        if not self.has_sources:
            return
        run = RunReader(self._folder, plan)
        for pair, shards in shards_by_pair(plan.shards).items():
            if all(run.is_inferred(shard) for shard in shards):
                continue
            source = self._folder_source(run, pair) or self._station_source(run, pair)
            if source is None:
                continue
            if count := sum(_fill_shard(run, shard, source, allow_partial=allow_partial) for shard in shards):
                log.info("%s / %s: took over %d replies.", *pair, count)
            else:
                log.warning("%s / %s: the replies that were found are for other prompts, or too few.", *pair)

    def _original_files(self, pair: Pair, all_datasets: Sequence[str]) -> list[Location]:
        model, dataset = pair
        return find_prediction_files(self._originals / "predictions" / file_name(model), dataset, all_datasets)

    def _station_entry(self, pair: Pair) -> StationEntry | None:
        if not self._station:
            return None
        file = station_file(self._station, pair)
        return StationEntry(file) if file.exists() else None

    def _folder_source(self, run: RunReader, pair: Pair) -> _ReplySource | None:
        model, dataset = pair
        files = self._original_files(pair, list(run.plan.datasets))
        if not files or _is_more_than_text(run.plan.datasets[dataset]):
            return None
        if not self._claim(run, pair):
            log.warning("%s / %s has changed since it took over OpenCompass's predictions, so it is asked.", *pair)
            return None
        markers = run.plan.models[model].spec.reasoning_markers
        replies = RepliesByPrompt(read_predictions(files), run.plan.datasets[dataset].method, markers)
        first_requests = run.requests(run.shards_of(model, dataset)[0])
        if self._is_first_reuse and not any(replies.has_reply(request) for _, request in first_requests):
            raise InputError(
                f"{self._folder.location}: the predictions of {model} on {dataset} answer other prompts than this "
                "dataset's. Name the dataset as opencompass:CONFIG, or score the folder as it is with compass import."
            )
        return replies.take

    def _claim(self, run: RunReader, pair: Pair) -> bool:
        """Tie a pair's predictions to this model and these requests. Returns False if they are tied to others."""
        model = run.plan.models[pair[0]]
        if ORIGIN in model.ingredients:
            # Such a model is nothing but these predictions.
            return True
        claims = read_json_object(self._claims_file)
        claim = digest(model.fingerprint, requests_digest(run, pair))
        if claims.setdefault("/".join(pair), claim) != claim:
            return False
        self._claims_file.write(json.dumps(claims).encode())
        return True

    def _station_source(self, run: RunReader, pair: Pair) -> _ReplySource | None:
        entry = self._station_entry(pair)
        if entry is None:
            return None
        model, dataset = run.plan.models[pair[0]], run.plan.datasets[pair[1]]
        records, exact = entry.predictions, entry.exact_replies()
        if exact is None and _is_more_than_text(dataset):
            reason: str | None = "they hold no tool calls"
        elif exact is None:
            reason = objection(model.spec, None, model_from_config(model.spec, entry.model_config), needs_revision=True)
        else:
            reason = objection(model.spec, model, exact.model, needs_revision=True)
            if not reason and exact.requests_digest != requests_digest(run, pair):
                reason = "their samples, prompts or generation settings differ"
        if reason:
            log.warning("The replies in %s are not used, since %s.", entry.file, reason)
            return None
        if exact is None:
            return RepliesByPrompt(records, dataset.method, model.spec.reasoning_markers).take
        lines = iter(exact.lines)
        return lambda _: Reply.model_validate_json(next(lines))


def _is_more_than_text(dataset: PlannedDataset) -> bool:
    """Whether its replies hold calls or episodes, which OpenCompass's predictions cannot."""
    return dataset.has_tools or dataset.environment is not None


def _fill_shard(run: RunReader, shard: Shard, source: _ReplySource, *, allow_partial: bool) -> int:
    """Store the shard's replies if the source has enough of them, and return how many it took over."""
    added = run.plan.models[shard.model].spec.add
    replies = [
        compact_for_sample(_complete_reply(source(request), sample), sample, added)
        for sample, request in run.requests(shard)
    ]
    count = sum(reply.error is None for reply in replies)
    is_enough = count > 0 if allow_partial else count == len(replies)
    if not is_enough or run.is_inferred(shard):
        return 0
    run.folder.write_replies(shard, replies, count_usage(run.folder.name, replies))
    return count


def _complete_reply(reply: Reply | None, sample: Sample) -> Reply:
    """Return the reply if it answers all of the sample's turns, and otherwise a failure."""
    if reply is None or (not reply.episode and len(reply.earlier) != len(sample.later_turns)):
        return _NO_PREDICTION
    return reply
