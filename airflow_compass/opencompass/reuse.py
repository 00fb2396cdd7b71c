"""Replies that need not be asked for again: those that OpenCompass left in a run's folder, and the station's."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, no_such_file
from airflow_compass.opencompass.export.predictions import prediction_files, read_json, read_predictions
from airflow_compass.opencompass.foreign_replies import ORIGIN, ByPrompt, foreign_model, snapshot_models, stated_model
from airflow_compass.opencompass.station import asked, exact_replies, station_file
from airflow_compass.records import FORMAT, Plan, PlannedModel, Reply, Request, Sample, Shard
from airflow_compass.results.reader import Pair, RunReader, shards_by_pair
from airflow_compass.results.usage import count_usage
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.stages.plan.reuse import objection
from airflow_compass.store import Location, RunFolder, packs

log = logging.getLogger(__name__)

_Take = Callable[[Request], Reply | None]
_LACKING = Reply(error="OpenCompass left no prediction for this prompt.", retryable=False)


def is_foreign(run: RunFolder) -> bool:
    return not run.has_plan() and (run.location / "predictions").exists()


class Adoption:
    def __init__(self, run: RunFolder, station: str | None) -> None:
        self._run, self._station = run, station
        self._originals = run.location / ORIGIN
        self._users = self._originals / "adopted.json"
        """By pair, the model and settings that first took over its predictions."""
        self._is_new = is_foreign(run)
        if station and not Location.of(station).exists():
            raise no_such_file("The station", station)

    @property
    def has_sources(self) -> bool:
        return bool(self._station) or self._is_new or self._users.exists()

    def require_same_models(self, spec: Spec) -> None:
        """Raise if the run is OpenCompass's, and its predictions cannot count for the spec's models."""
        if not self._is_new:
            return
        configs = self._run.location / "configs"
        snapshots = [(configs / name).read() for name in configs.names() if name.endswith(".py")]
        noted = [keys for snapshot in snapshots for keys in snapshot_models(snapshot)]
        for model in spec.models:
            for keys in [keys for keys in noted if keys.get("abbr") == model.name] or [{}]:
                if why := objection(model, None, stated_model(model, keys), needs_revision=spec.is_gated):
                    raise InputError(
                        f"{self._run.location}: its predictions do not count for the model {model.name!r}, since "
                        f"{why}. Leave out -r to ask the model, or score the folder as it is with compass import."
                    )

    @contextlib.contextmanager
    def keeping_originals(self) -> Iterator[None]:
        """Our files will take the place of OpenCompass's. If they never get to, its folder is left as it was."""
        if not self._is_new:
            yield
            return
        root = self._run.location
        before = {folder: set((root / folder).names()) for folder in (".", "configs")}
        try:
            for kind in ("predictions", "results"):
                (root / kind).copy_to(self._originals / kind)
            self._users.write(json.dumps({"format": FORMAT}).encode())
            yield
        except BaseException:
            for folder, names in before.items():
                for name in set((root / folder).names()) - names:
                    (root / f"{folder}/{name}").remove()
            raise
        log.info("OpenCompass's own predictions and results are kept in %s.", self._originals)

    def fitted(self, spec: Spec) -> Spec:
        """Replies are taken over for a whole shard or not at all, so each must hold one dataset."""
        if not self.has_sources:
            return spec
        names = [dataset.name for dataset in spec.datasets]
        folders = [self._originals / f"predictions/{model.name}" for model in spec.models]
        # The predictions keep the names of their parts.
        parts = max(spec.outputs.parts, *(len(prediction_files(own, name, names)) for own in folders for name in names))
        return spec.model_copy(
            update={
                "sharding": spec.sharding.model_copy(update={"per_model": None}),
                "models": [model.model_copy(update={"sharding": None}) for model in spec.models],
                "outputs": spec.outputs.model_copy(update={"parts": parts}),
            }
        )

    def model_behind(self, given: ModelSpec, datasets: Sequence[str]) -> tuple[PlannedModel, Location | None]:
        """What stands for a model that is not to be asked, and the station's file that says so, if one does."""
        content, in_station = hashlib.sha256(), None
        for name in datasets:
            files = prediction_files(self._originals / f"predictions/{given.name}", name, datasets)
            if not files and self._station and (file := station_file(self._station, (given.name, name))).exists():
                noted = read_json(file)
                if exact := _exact(file, noted):
                    return PlannedModel(**exact[0]["model"]), file
                files, in_station = [file], file
                stated = stated_model(given, _noted_model(noted))
            for file in files:
                content.update(file.read())
        model = foreign_model(given, content.hexdigest())
        return model.model_copy(update={"spec": stated.spec}) if in_station else model, in_station

    def adopt(self, plan: Plan, *, partly: bool) -> None:
        """Complete the shards whose replies are all there. `partly` also takes those that lack some."""
        for pair, shards in shards_by_pair(plan.shards).items() if self.has_sources else ():
            if all(map(self._run.is_inferred, shards)):
                continue
            take = self._from_folder(plan, pair, shards) or self._from_station(plan, pair)
            if take is None:
                continue
            count = 0
            for shard in shards:
                replies = [
                    _whole(take(request), sample) for sample, request in RunReader(self._run, plan).requests(shard)
                ]
                found = sum(reply.error is None for reply in replies)
                if (found == len(replies) or (partly and found)) and not self._run.is_inferred(shard):
                    self._run.write_replies(shard, replies, count_usage(self._run.name, replies))
                    count += found
            if count:
                log.info("%s / %s: took over %d replies.", *pair, count)
            else:
                log.warning("%s / %s: the replies that were found are for other prompts, or too few.", *pair)

    def _from_folder(self, plan: Plan, pair: Pair, shards: Sequence[Shard]) -> _Take | None:
        files = prediction_files(self._originals / f"predictions/{pair[0]}", pair[1], plan.datasets)
        if not files:
            return None
        model, method = plan.models[pair[0]], plan.datasets[pair[1]].method
        if ORIGIN not in model.ingredients:
            users, user = read_json(self._users), digest(model.fingerprint, asked(RunReader(self._run, plan), pair))
            if users.setdefault("/".join(pair), user) != user:
                log.warning("%s / %s has changed since it took over OpenCompass's predictions, so it is asked.", *pair)
                return None
            self._users.write(json.dumps(users).encode())
        records = [record for file in files for record in read_predictions(file)]
        trial = ByPrompt(records, method)
        if self._is_new and not any(trial.take(own) for _, own in RunReader(self._run, plan).requests(shards[0])):
            raise InputError(
                f"{self._run.location}: the predictions of {pair[0]} on {pair[1]} answer other prompts than this "
                "dataset's. Name the dataset as opencompass:CONFIG, or score the folder as it is with compass import."
            )
        return ByPrompt(records, method).take

    def _from_station(self, plan: Plan, pair: Pair) -> _Take | None:
        if not self._station or not (file := station_file(self._station, pair)).exists():
            return None
        content = read_json(file)
        if not isinstance(content.get("predictions"), list):
            raise InputError(f"{file}: expected a list under 'predictions'. Restore the file, or remove it.")
        model, exact = plan.models[pair[0]], _exact(file, content)
        if exact:
            why = objection(model.spec, model, PlannedModel(**exact[0]["model"]), needs_revision=True)
        else:
            why = objection(model.spec, None, stated_model(model.spec, _noted_model(content)), needs_revision=True)
        if not why and exact and content["cfg"]["datasets"]["requests"] != asked(RunReader(self._run, plan), pair):
            why = "their samples, prompts or generation settings differ"
        if why:
            log.warning("The replies in %s are not used, since %s.", file, why)
            return None
        if not exact:
            return ByPrompt(content["predictions"], plan.datasets[pair[1]].method).take
        lines = iter(exact[1])
        return lambda _: Reply.model_validate_json(next(lines))


def _noted_model(content: dict[str, Any]) -> dict[str, Any]:
    """What a station's file says of its model."""
    cfg = content.get("cfg")
    noted = cfg.get("models") if isinstance(cfg, dict) else None
    return noted if isinstance(noted, dict) else {}


def _whole(reply: Reply | None, sample: Sample) -> Reply:
    """A reply to its first turn does not answer a conversation."""
    return reply if reply and len(reply.earlier) == len(sample.later_turns) else _LACKING


def _exact(file: Location, content: dict[str, Any]) -> tuple[dict[str, Any], list[bytes]] | None:
    """The stored replies beside a station's file, unless OpenCompass has written that file."""
    try:
        pack = packs.Pack(exact_replies(file))
        return (pack.header, list(pack)) if pack.header["content"] == content["cfg"]["datasets"]["replies"] else None
    except (FileNotFoundError, packs.DamagedError, KeyError, TypeError):
        return None
