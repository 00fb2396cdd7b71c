"""What produced a model's scores, for a decision to carry."""

from collections import Counter
from typing import Any

from airflow_compass.records.decisions import DatasetProvenance, Provenance
from airflow_compass.results.pairing import Side
from airflow_compass.store.heartbeat import read_heartbeat


def provenance_of(side: Side) -> Provenance:
    folder, plan = side.run.folder, side.run.plan
    hosts: list[dict[str, Any]] = []
    payers: Counter[str] = Counter()
    for shard in side.shards:
        if (heartbeat := read_heartbeat(folder, shard)) and heartbeat.host not in hosts:
            hosts.append(dict(heartbeat.host))
        payers.update(reply.run or "unknown" for _, reply in side.run.shard_replies(shard) if reply.error is None)
    model = plan.models[side.model]
    return Provenance(
        of=side.reference,
        source=model.source,
        fingerprint=model.fingerprint,
        ingredients=model.ingredients,
        datasets={
            name: DatasetProvenance(
                content=dataset.content,
                protocol=dataset.protocol,
                method=dataset.method,
                scorer=dataset.scorer.name,
                scorer_version=dataset.scorer.version,
                decoding=decoding,
            )
            for name, decoding in side.decodings.items()
            for dataset in [plan.datasets[name]]
        },
        versions=plan.versions,
        hosts=hosts,
        replies_by_run=dict(sorted(payers.items())),
    )
