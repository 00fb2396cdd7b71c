"""The caveats of a score that is made of other scores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from airflow_compass.errors import abridged
from airflow_compass.records import Caveat

_MOST_MESSAGES = 2


def group_caveats(caveats_by_dataset: Mapping[str, Sequence[Caveat]]) -> list[Caveat]:
    """Return the caveats of a mean of datasets. Each repeats the first datasets' messages, and names the others."""
    by_kind: defaultdict[str, dict[str, Caveat]] = defaultdict(dict)
    for dataset, caveats in caveats_by_dataset.items():
        for caveat in caveats:
            by_kind[caveat.kind][dataset] = caveat
    joined = []
    for kind, by_dataset in by_kind.items():
        datasets = list(by_dataset)
        sentences = [f"On {dataset}: {by_dataset[dataset].message}" for dataset in datasets[:_MOST_MESSAGES]]
        if others := datasets[_MOST_MESSAGES:]:
            sentences.append(f"See also {abridged(others, 5)}.")
        replies = sum(caveat.replies for caveat in by_dataset.values())
        joined.append(Caveat(kind=kind, replies=replies, message=" ".join(sentences)))
    return joined
