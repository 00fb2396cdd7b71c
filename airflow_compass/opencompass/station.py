"""The files of a result station: a folder that several people's runs fill, as DATASET/MODEL.json."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.file_names import file_name
from airflow_compass.opencompass.json_files import read_json_object, write_json
from airflow_compass.records import PlannedModel
from airflow_compass.results.reader import Pair, RunReader
from airflow_compass.store import Location, packs


@dataclass(frozen=True)
class ExactReplies:
    """The replies as we stored them. OpenCompass's shape has no place for a cut-off or a refusal."""

    model: PlannedModel
    requests_digest: str | None
    lines: packs.Pack


class StationEntry:
    """One model's result on one dataset, as a station holds it."""

    def __init__(self, file: Location) -> None:
        self.file = file
        self._content = read_json_object(file)

    @property
    def predictions(self) -> list[Any]:
        records = self._content.get("predictions")
        if not isinstance(records, list):
            raise InputError(f"{self.file}: expected a list under 'predictions'. Restore the file, or remove it.")
        return records

    @property
    def model_config(self) -> dict[str, Any]:
        """What the file says of the model that answered."""
        cfg = self._content.get("cfg")
        model = cfg.get("models") if isinstance(cfg, dict) else None
        return model if isinstance(model, dict) else {}

    def exact_replies(self) -> ExactReplies | None:
        """Return the replies that we left beside the file, or None if OpenCompass wrote or replaced the file."""
        try:
            pack = packs.Pack(_exact_replies_file(self.file))
            dataset = self._content["cfg"]["datasets"]
            if pack.header["content"] != dataset["replies"]:
                return None
        except (FileNotFoundError, packs.DamagedError, KeyError, TypeError):
            return None
        return ExactReplies(PlannedModel(**pack.header["model"]), dataset.get("requests"), pack)


def station_file(station: str, pair: Pair) -> Location:
    model, dataset = pair
    return Location.of(station) / file_name(dataset) / file_name(model, ".json")


def write_station_entry(
    file: Location, run: RunReader, pair: Pair, *, predictions: Sequence[Any], results: Mapping[str, Any]
) -> None:
    """Write a result in OpenCompass's shape, and its exact replies in a hidden file beside it."""
    model_name, dataset_name = pair
    model = run.plan.models[model_name]
    reply_lines = [packs.line_of(result.reply) for result in run.samples(*pair)]
    replies_digest = hashlib.sha256(b"\n".join(reply_lines)).hexdigest()
    header = {"content": replies_digest, "model": model.model_dump(mode="json")}
    packs.write_pack(_exact_replies_file(file), header, reply_lines)
    cfg = {
        "models": {
            "abbr": model_name,
            "type": model.spec.backend,
            "path": model.spec.model,
            "revision": model.spec.revision,
            "fingerprint": model.fingerprint,
        },
        "datasets": {
            "abbr": dataset_name,
            "protocol": run.plan.datasets[dataset_name].protocol,
            "requests": requests_digest(run, pair),
            "replies": replies_digest,
        },
    }
    write_json(file, {"predictions": predictions, "results": results, "cfg": cfg})


def requests_digest(run: RunReader, pair: Pair) -> str:
    """Return the digest of all that decides a model's requests on a dataset."""
    model_name, dataset_name = pair
    dataset = run.plan.datasets[dataset_name]
    first_shard = run.shards_of(model_name, dataset_name)[0]
    decoding = next(piece.decoding for piece in first_shard.pieces if piece.dataset == dataset_name)
    settings = decoding.reply_settings(run.plan.models[model_name].spec)
    seed = run.plan.seed if decoding.temperature else None
    return digest(dataset.content, dataset.method, dataset.repeats, settings, seed, *dataset.environment_identity)


def _exact_replies_file(file: Location) -> Location:
    return file.parent / file_name(f".{file.name}", packs.SUFFIX)
