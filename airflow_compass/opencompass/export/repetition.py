"""summary/repeat_analysis_TIME.json: the long replies that go round in circles."""

import itertools
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, pstdev
from typing import Any

from airflow_compass.opencompass.export.json_stream import write_json
from airflow_compass.opencompass.export.predictions import prediction_files, read_predictions
from airflow_compass.store import Location

# About as fine as a model's tokens, and the same for every model: an API's tokenizer is not to be had.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,3}|\n|\S")
_WINDOW, _WINDOWS = 32, 5
_MOST_OCCURRENCES, _REGULAR, _MOST_COMPRESSION = 20, 0.9, 40.0
_GZIP = 31
_SETTINGS = {
    "pattern_size": _WINDOW,
    "num_sample_patterns": _WINDOWS,
    "length_unit": "tokens",
    "repeat_analysis_threshold": "the 75th percentile of a dataset's lengths",
    "pattern_rule": f"a window recurs at regular gaps more than {_MOST_OCCURRENCES} times",
    "gzip_rule": f"gzip shrinks the text more than {_MOST_COMPRESSION:g} times",
    "repeat_analysis_min_length_rule": "replies below the threshold are not examined",
}
_NO_PATTERN = {"repeat_pattern": "", "repeat_pattern_ratio": 0.0, "repeat_pattern_count": 0}


def write_repeat_analysis(run: Location, when: str, models_of: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """`models_of` has the models of each dataset whose replies are generated. Returns the counts by rule."""
    missing: list[dict[str, str]] = []
    stats = {}
    abnormal: dict[str, list[dict[str, Any]]] = {"repeat_pattern": [], "gzip_high_compression": []}
    for dataset, models in models_of.items():
        if samples := list(_samples(run, dataset, models, list(models_of), missing)):
            stats[dataset] = _examine(samples)
            abnormal["repeat_pattern"] += [own for own in samples if own["repeat_pattern_count"] > _MOST_OCCURRENCES]
            abnormal["gzip_high_compression"] += [
                own for own in samples if own["gzip_compression_ratio"] > _MOST_COMPRESSION
            ]
    counts = {rule: len(found) for rule, found in abnormal.items()}
    summary = {
        "model": ", ".join(dict.fromkeys(itertools.chain(*models_of.values()))),
        "num_benchmarks": len(stats),
        "num_samples": sum(own["sample_count"] for own in stats.values()),
        "num_missing_prediction_files": len(missing),
        "num_repeat_analysis_skipped": sum(own["repeat_analysis_skipped"] for own in stats.values()),
        "abnormal_counts": counts,
    }
    context = {"time": when, "work_dir": str(run), "settings": _SETTINGS, "summary": summary}
    found = {"missing_prediction_files": missing, "benchmark_stats": stats, "abnormal_samples": abnormal}
    write_json(run / f"summary/repeat_analysis_{when}.json", context | found)
    return counts


def _samples(
    run: Location, dataset: str, models: Sequence[str], others: Sequence[str], missing: list[dict[str, str]]
) -> Iterator[dict[str, Any]]:
    for model in models:
        folder, names = run / f"predictions/{model}", {"model": model, "benchmark": dataset}
        if not (files := prediction_files(folder, dataset, others)):
            missing.append({**names, "path": str(folder / f"{dataset}.json")})
        for file in files:
            for number, record in enumerate(read_predictions(file)):
                said = record["prediction"]
                text = "\n".join(map(str, said)) if isinstance(said, list) else str(said)
                yield {
                    **names,
                    "sample_id": str(number),
                    "prediction_path": str(file),
                    "length": len(_TOKEN.findall(text)),
                    "repeat_analysis_skipped": True,
                    **_NO_PATTERN,
                    "gzip_compression_ratio": 0.0,
                    "gzip_compression_threshold": _MOST_COMPRESSION,
                    "prediction": text,
                }


def _examine(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Fills in the long samples' figures, and returns the dataset's."""
    lengths = sorted(sample["length"] for sample in samples)
    p75, p90 = (lengths[int(share * len(lengths))] for share in (0.75, 0.9))
    long = [sample for sample in samples if sample["length"] >= p75]
    started = time.perf_counter()
    for sample in long:
        tokens = _TOKEN.findall(sample["prediction"])
        sample.update(_pattern(tokens[len(tokens) // 2 :]), repeat_analysis_skipped=False)
    between = time.perf_counter()
    for sample in long:
        half = sample["prediction"][len(sample["prediction"]) // 2 :].encode(errors="replace")
        sample["gzip_compression_ratio"] = len(half) / len(zlib.compress(half, 9, _GZIP))
    ratios = [sample["repeat_pattern_ratio"] for sample in samples]
    return {
        "sample_count": len(samples),
        "repeat_analysis_skipped": len(samples) - len(long),
        "length": {"mean": fmean(lengths), "p75": p75, "p90": p90, "repeat_analysis_threshold": p75},
        "repeat_pattern_ratio": {"mean": fmean(ratios), "std": pstdev(ratios), "threshold": _MOST_OCCURRENCES},
        "gzip_compression_ratio": {
            "mean": fmean(sample["gzip_compression_ratio"] for sample in samples),
            "threshold": _MOST_COMPRESSION,
        },
        "timing": {
            "pattern_seconds": round(between - started, 3),
            "gzip_seconds": round(time.perf_counter() - between, 3),
        },
    }


def _pattern(tokens: list[str]) -> dict[str, Any]:
    """Of a few windows near the end, the one whose regular returns cover the most of the text."""
    found: list[dict[str, Any]] = [_NO_PATTERN]
    for end in range(len(tokens), max(len(tokens) // 2, _WINDOW), -_WINDOW)[:_WINDOWS]:
        window = tokens[end - _WINDOW : end]
        places = [at for at, token in enumerate(tokens) if token == window[0] and tokens[at : at + _WINDOW] == window]
        gaps = Counter(later - earlier for earlier, later in itertools.pairwise(places))
        share = sum(count for _, count in gaps.most_common(2)) / max(gaps.total(), 1)
        if len(places) > _MOST_OCCURRENCES and share >= _REGULAR:
            ratio = min(1.0, share * len(places) * _WINDOW / len(tokens))
            found.append(dict(zip(_NO_PATTERN, (" ".join(window), ratio, len(places)), strict=True)))
    return max(found, key=lambda own: own["repeat_pattern_ratio"])
