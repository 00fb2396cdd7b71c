"""Checks of a dataset, while planning."""

from collections.abc import Sequence
from functools import cache

from airflow_compass.datasets import Dataset
from airflow_compass.datasets.prompts.layout import expected_columns
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.rows import Columns, Row
from airflow_compass.errors import InputError, suggest
from airflow_compass.quality.replies import reply_row
from airflow_compass.quality.samples import SampleScreen, sample_row
from airflow_compass.quality.suites import Inspection, read_suite
from airflow_compass.quality.validation import require_columns, validate
from airflow_compass.records import PlannedDataset, Reply, SampleName, Verdict
from airflow_compass.records.decisions import DatasetReview, Finding
from airflow_compass.spec import Spec
from airflow_compass.spec.gates import SuiteSpec
from airflow_compass.store import RunFolder
from airflow_compass.store.run_metadata import RunMetadata

_ALWAYS_BLOCKING = ("empty_question", "no_such_option")


def inspect_dataset(dataset: Dataset, planned: PlannedDataset, spec: Spec, run: RunFolder) -> list[str]:
    """Raise if the dataset is unfit. Returns notices."""
    samples, cache_root = dataset.samples, run.cache_root(spec.cache_dir)
    sources = cache(lambda: _source_rows(dataset))

    def row_name(position: int) -> str:
        name = SampleName(planned.name, samples[position].subset, samples[position].index, 0)
        return f"{name} ({sources()[position].place})" if sources() else str(name)

    inspection = Inspection(planned.name, None, cache_root, row_name)
    findings: list[Finding] = []
    screen = SampleScreen(samples, own_examples=bool(dataset.entry or dataset.spec.examples))
    if not screen.clean:
        # A public benchmark's blemishes are part of its published scores, and not the user's to mend.
        blocking = () if dataset.entry else (*_ALWAYS_BLOCKING, *spec.quality.block)
        findings += inspection.built_in(screen.checks(blocking), screen.rows())
    for_replies = {}
    for given in _suites_for(planned.name, spec):
        suite = read_suite(given.path)
        if given.of == "replies":
            blank = reply_row(Reply(), Verdict(name=SampleName("", None, 0, 0), status="unanswered"))
            require_columns(given.path, suite, list(blank))
            validate(given.path, suite, [], cache_root)
            for_replies[given.path] = suite
        else:
            own = [row.values for row in sources()] or [sample.row for sample in samples]
            rows = [sample_row(sample) | values for sample, values in zip(samples, own, strict=True)]
            findings += inspection.users(given, suite, rows, may_block=True)
    if unfit := [str(finding) for finding in findings if finding.blocks]:
        source = dataset.spec.path or "the dataset"
        raise InputError(
            "\n".join([*unfit, f"Mend {source}, or let the check only warn, under 'quality' in the spec."])
        )
    RunMetadata(run).write_dataset_review(planned.name, DatasetReview(findings=findings, suites=for_replies))
    return [str(finding) for finding in findings]


def _suites_for(dataset: str, spec: Spec) -> list[SuiteSpec]:
    known = [given.name for given in spec.datasets]
    for position, suite in enumerate(spec.quality.suites):
        for name in suite.datasets or ():
            if name not in known:
                place = f"quality.suites[{position}].datasets"
                raise InputError(f"{place}: {name!r} is no dataset of this spec. {suggest(name, known)}")
    return [suite for suite in spec.quality.suites if dataset in (suite.datasets or known)]


def _source_rows(dataset: Dataset) -> Sequence[Row]:
    """The row of the user's own file behind each sample."""
    spec = dataset.spec
    if not spec.path:
        return []
    rows = read_rows(spec.path, spec.encoding, expected_columns(spec), spec.sheet)
    column = Columns(rows, spec.path).require(spec.group_by, "group_by") if spec.group_by else None
    subsets: dict[str | None, list[Row]] = {}
    for row in rows:
        subsets.setdefault(row.text(column).strip() if column else None, []).append(row)
    return [subsets[sample.subset][sample.index] for sample in dataset.samples]
