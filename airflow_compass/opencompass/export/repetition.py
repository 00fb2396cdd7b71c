"""Writing summary/repeat_analysis_TIME.json, which lists the long replies that go round in circles."""

import itertools
import logging
import re
import time
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import fmean, pstdev
from typing import Any

from airflow_compass.file_names import file_name
from airflow_compass.opencompass.export.predictions import record_places
from airflow_compass.opencompass.export.samples import exported_samples
from airflow_compass.opencompass.json_files import write_json
from airflow_compass.results.reader import Pair, RunReader, shards_by_pair

log = logging.getLogger(__name__)

# About as fine as a model's tokens, and the same for every model: an API's tokenizer is not to be had.
_TOKEN = re.compile(r"[A-Za-z]{1,8}|\d{1,3}|\n|\S")
_WINDOW_TOKENS = 32
_WINDOWS_TRIED = 5
_MAX_OCCURRENCES = 20
_MIN_SHARE_OF_REGULAR_GAPS = 0.9
_MAX_COMPRESSION = 40.0
_GZIP = 16 + zlib.MAX_WBITS
_SETTINGS = {
    "pattern_size": _WINDOW_TOKENS,
    "num_sample_patterns": _WINDOWS_TRIED,
    "length_unit": "tokens",
    "repeat_analysis_threshold": "the 75th percentile of a dataset's lengths",
    "pattern_rule": f"a window recurs at regular gaps more than {_MAX_OCCURRENCES} times",
    "gzip_rule": f"gzip shrinks the text more than {_MAX_COMPRESSION:g} times",
    "repeat_analysis_min_length_rule": "replies below the threshold are not examined",
}
_NO_PATTERN: dict[str, Any] = {"repeat_pattern": "", "repeat_pattern_ratio": 0.0, "repeat_pattern_count": 0}


def write_repeat_analysis(run: RunReader, summary_time: str, pairs_with_predictions: Collection[Pair]) -> None:
    """Examine the generated replies of each dataset, and write the report."""
    location = run.folder.location
    models_by_dataset = defaultdict(list)
    for model, dataset in shards_by_pair(run.shards):
        if run.plan.datasets[dataset].method == "gen":
            models_by_dataset[dataset].append(model)

    missing_files = []
    statistics = {}
    patterned, compressible = [], []
    for dataset, models in models_by_dataset.items():
        samples: list[dict[str, Any]] = []
        for model in models:
            if (model, dataset) in pairs_with_predictions:
                samples += _unexamined_samples(run, model, dataset)
            else:
                path = location / "predictions" / file_name(model) / file_name(dataset, ".json")
                missing_files.append({"model": model, "benchmark": dataset, "path": str(path)})
        if samples:
            statistics[dataset] = _examine(samples)
            patterned += [sample for sample in samples if sample["repeat_pattern_count"] > _MAX_OCCURRENCES]
            compressible += [sample for sample in samples if sample["gzip_compression_ratio"] > _MAX_COMPRESSION]

    abnormal = {"repeat_pattern": patterned, "gzip_high_compression": compressible}
    report = {
        "time": summary_time,
        "work_dir": str(location),
        "settings": _SETTINGS,
        "summary": {
            "model": ", ".join(dict.fromkeys(itertools.chain(*models_by_dataset.values()))),
            "num_benchmarks": len(statistics),
            "num_samples": sum(figures["sample_count"] for figures in statistics.values()),
            "num_missing_prediction_files": len(missing_files),
            "num_repeat_analysis_skipped": sum(figures["repeat_analysis_skipped"] for figures in statistics.values()),
            "abnormal_counts": {rule: len(flagged) for rule, flagged in abnormal.items()},
        },
        "missing_prediction_files": missing_files,
        "benchmark_stats": statistics,
        "abnormal_samples": abnormal,
    }
    write_json(location / f"summary/repeat_analysis_{summary_time}.json", report)
    log.info(
        "Repeat analysis: %d replies repeat a pattern, and %d compress abnormally well.",
        len(patterned),
        len(compressible),
    )


def _unexamined_samples(run: RunReader, model: str, dataset: str) -> Iterator[dict[str, Any]]:
    """Yield the report's entry for each reply, as it stands for one that is too short to examine."""
    folder = run.folder.location / "predictions" / file_name(model)
    samples = exported_samples(run, (model, dataset), with_details=False)
    for (part_name, number), (record, _) in zip(record_places(run.plan, dataset), samples, strict=True):
        prediction = record["prediction"]
        text = "\n".join(prediction) if isinstance(prediction, list) else prediction
        yield {
            "model": model,
            "benchmark": dataset,
            "sample_id": str(number),
            "prediction_path": str(folder / part_name),
            "length": len(_TOKEN.findall(text)),
            "repeat_analysis_skipped": True,
            **_NO_PATTERN,
            "gzip_compression_ratio": 0.0,
            "gzip_compression_threshold": _MAX_COMPRESSION,
            "prediction": text,
        }


def _examine(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Fill in the figures of the longest quarter of a dataset's samples, and return the dataset's figures."""
    lengths = sorted(sample["length"] for sample in samples)
    p75, p90 = lengths[int(0.75 * len(lengths))], lengths[int(0.9 * len(lengths))]
    long_samples = [sample for sample in samples if sample["length"] >= p75]

    started = time.perf_counter()
    for sample in long_samples:
        tokens = _TOKEN.findall(sample["prediction"])
        sample.update(_strongest_pattern(tokens[len(tokens) // 2 :]), repeat_analysis_skipped=False)
    patterns_done = time.perf_counter()
    for sample in long_samples:
        text = sample["prediction"]
        second_half = text[len(text) // 2 :].encode(errors="replace")
        sample["gzip_compression_ratio"] = len(second_half) / len(zlib.compress(second_half, level=9, wbits=_GZIP))
    compression_done = time.perf_counter()

    ratios = [sample["repeat_pattern_ratio"] for sample in samples]
    return {
        "sample_count": len(samples),
        "repeat_analysis_skipped": len(samples) - len(long_samples),
        "length": {"mean": fmean(lengths), "p75": p75, "p90": p90, "repeat_analysis_threshold": p75},
        "repeat_pattern_ratio": {"mean": fmean(ratios), "std": pstdev(ratios), "threshold": _MAX_OCCURRENCES},
        "gzip_compression_ratio": {
            "mean": fmean(sample["gzip_compression_ratio"] for sample in samples),
            "threshold": _MAX_COMPRESSION,
        },
        "timing": {
            "pattern_seconds": round(patterns_done - started, 3),
            "gzip_seconds": round(compression_done - patterns_done, 3),
        },
    }


def _strongest_pattern(tokens: list[str]) -> dict[str, Any]:
    """Of a few windows near the end, describe the one whose regular returns cover the most of the text."""
    strongest = _NO_PATTERN
    window_ends = range(len(tokens), max(len(tokens) // 2, _WINDOW_TOKENS), -_WINDOW_TOKENS)
    for end in window_ends[:_WINDOWS_TRIED]:
        window = tokens[end - _WINDOW_TOKENS : end]
        starts = [
            start
            for start, token in enumerate(tokens)
            if token == window[0] and tokens[start : start + _WINDOW_TOKENS] == window
        ]
        if len(starts) <= _MAX_OCCURRENCES:
            continue
        gaps = Counter(later - earlier for earlier, later in itertools.pairwise(starts))
        regular_share = sum(count for _, count in gaps.most_common(2)) / gaps.total()
        coverage = min(1.0, regular_share * len(starts) * _WINDOW_TOKENS / len(tokens))
        if regular_share >= _MIN_SHARE_OF_REGULAR_GAPS and coverage > strongest["repeat_pattern_ratio"]:
            strongest = {
                "repeat_pattern": " ".join(window),
                "repeat_pattern_ratio": coverage,
                "repeat_pattern_count": len(starts),
            }
    return strongest
