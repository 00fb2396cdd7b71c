"""The result station: a folder that several people's runs fill, as DATASET/MODEL.json."""

import hashlib
import logging
from collections.abc import Sequence

from airflow_compass.digest import digest
from airflow_compass.errors import UnavailableError
from airflow_compass.opencompass.export.json_stream import write_json
from airflow_compass.opencompass.export.predictions import prediction_files, read_json, read_predictions
from airflow_compass.redaction import redact
from airflow_compass.results.reader import Pair, RunReader
from airflow_compass.store import Location, packs

log = logging.getLogger(__name__)


def station_file(station: str, pair: Pair) -> Location:
    return Location.of(station) / f"{pair[1]}/{pair[0]}.json"


def exact_replies(file: Location) -> Location:
    """Beside the file, the replies as they were stored. OpenCompass's shape has no place for a cut-off or a refusal."""
    return file.parent / f".{file.name}{packs.SUFFIX}"


def asked(run: RunReader, pair: Pair) -> str:
    """The digest of all that decides a pair's requests."""
    plan = run.plan
    dataset = plan.datasets[pair[1]]
    pieces = run.shards_of(*pair)[0].pieces
    decoding = next(piece.decoding for piece in pieces if piece.dataset == dataset.name)
    seed = plan.seed if decoding.temperature else None
    return digest(dataset.content, dataset.method, dataset.repeats, decoding.digest, seed)


def save_to_station(reader: RunReader, pairs: Sequence[Pair]) -> None:
    run, plan = reader.folder, reader.plan
    station = plan.outputs.station or ""
    try:
        new = {pair for pair in pairs if plan.outputs.station_overwrite or not station_file(station, pair).exists()}
        for pair in filter(new.__contains__, pairs):
            _save(reader, pair, [packs.line_of(result.reply) for result in reader.samples(*pair)])
    except OSError as error:
        raise UnavailableError(
            redact(f"Cannot write to the station {station}: {error}. The scores are in {run.location}.")
        ) from None
    kept = f" {len(pairs) - len(new)} that were there stay; --station-overwrite replaces them."
    log.info("Saved %d results to the station %s.%s", len(new), station, kept * (len(new) < len(pairs)))


def _save(reader: RunReader, pair: Pair, replies: list[bytes]) -> None:
    run, plan = reader.folder, reader.plan
    model, dataset, file = plan.models[pair[0]], plan.datasets[pair[1]], station_file(plan.outputs.station or "", pair)
    files = prediction_files(run.location / f"predictions/{pair[0]}", dataset.name, plan.datasets)
    content = hashlib.sha256(b"\n".join(replies)).hexdigest()
    packs.write_pack(exact_replies(file), {"content": content, "model": model.model_dump(mode="json")}, replies)
    cfg = {
        "models": {
            "abbr": pair[0],
            "type": model.spec.backend,
            "path": model.spec.model,
            "revision": model.spec.revision,
            "fingerprint": model.fingerprint,
        },
        "datasets": {
            "abbr": pair[1],
            "protocol": dataset.protocol,
            "requests": asked(reader, pair),
            "replies": content,
        },
    }
    predictions = [record for part in files for record in read_predictions(part)]
    results = read_json(run.location / f"results/{pair[0]}/{pair[1]}.json")
    write_json(file, {"predictions": predictions, "results": results, "cfg": cfg})
