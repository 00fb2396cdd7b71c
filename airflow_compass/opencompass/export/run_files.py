"""Writing a run once more, as the files that OpenCompass would have left."""

import contextlib
import logging
import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from airflow_compass.opencompass.export import predictions, results
from airflow_compass.opencompass.export.json_stream import Add, json_items, write_json
from airflow_compass.opencompass.export.repetition import write_repeat_analysis
from airflow_compass.opencompass.export.summarizer import Line, add_groups, table
from airflow_compass.opencompass.export.summary_files import summary_time, write_summary_files
from airflow_compass.opencompass.station import save_to_station
from airflow_compass.records import PlanHeader, PlannedModel, ScoreRow, Summary
from airflow_compass.results.listeners import RunListener
from airflow_compass.results.reader import Pair, RunReader, SampleResult, shards_by_pair
from airflow_compass.results.requests import questions
from airflow_compass.store.disk_collections import DiskList

log = logging.getLogger(__name__)

_MODES = {"gen": "gen", "ppl": "ppl", "loglikelihood": "ll"}
_VERSION_DIGITS = 6


class OpenCompassFiles(RunListener):
    """Writes a run's predictions, results and summary tables in OpenCompass's layout."""

    def summarized(self, run: RunReader) -> None:
        export_run(run)

    def decided(self, run: RunReader) -> None:
        pass


def export_run(run: RunReader) -> None:
    plan, summary = run.plan, run.summary
    lines = _lines(run, plan, summary)
    scores: dict[Pair, dict[str, Any]] = {
        (model, name): own for name in plan.datasets for model, own in lines[name].scores.items()
    }
    for cascade in summary.cascades:
        if (pair := (cascade.model, cascade.dataset)) in scores:
            statistics = cascade.model_dump(exclude={"model", "dataset", "judge_calls_saved"})
            scores[pair] = scores[pair] | {"cascade_stats": statistics}
    export_pairs(run, scores)
    models, when = list(plan.models), summary_time(run.folder.location)
    add_groups(lines, models, plan.outputs.summarizer.summary_groups)
    write_summary_files(run.folder.location, when, table(lines, models, plan.outputs.summarizer), lines)
    if plan.outputs.repeat_analysis:
        models_of = defaultdict(list)
        for model, name in shards_by_pair(run.shards):
            if plan.datasets[name].method == "gen":
                models_of[name].append(model)
        counts = write_repeat_analysis(run.folder.location, when, models_of)
        log.info("Repeat analysis: %d replies repeat a pattern, and %d compress abnormally well.", *counts.values())
    if plan.outputs.station:
        save_to_station(run, list(scores))


def export_pairs(run: RunReader, scores: Mapping[Pair, Mapping[str, Any]]) -> None:
    """Predictions where the replies are whole, and results for `scores`. No file of an earlier try outlives this."""
    plan = run.plan
    outputs, wanted = plan.outputs, set()
    for pair, shards in shards_by_pair(run.shards).items():
        model, name = pair
        for file in predictions.prediction_files(run.folder.location / f"predictions/{model}", name, plan.datasets):
            file.withdraw()
        results_file = run.folder.location / f"results/{model}/{name}.json"
        if pair not in scores:
            results_file.withdraw()
            failed = sum(found.failed if (found := run.inference(shard)) else float("inf") for shard in shards)
            wanted |= {pair} if outputs.predictions and failed <= plan.tolerated_failures(name) else set()
        elif outputs.predictions or outputs.details:
            wanted.add(pair)
        if pair in scores and not outputs.details:
            write_json(results_file, scores[pair])
    for pair in shards_by_pair(run.shards):
        if pair in wanted:
            _export_pair(run, plan, pair, run.samples(*pair), scores.get(pair) if outputs.details else None)


def takes_turns(model: PlannedModel) -> bool:
    return model.spec.chat is not False and not model.spec.options.get("one_message")


def _export_pair(
    run: RunReader, plan: PlanHeader, pair: Pair, rows: Iterator[SampleResult], scores: Mapping[str, Any] | None
) -> None:
    model, name = pair
    dataset, outputs, as_turns = plan.datasets[name], plan.outputs, takes_turns(plan.models[model])
    kind = results.details_type(dataset)
    with contextlib.ExitStack() as stack:
        predict = detail = None
        if outputs.predictions:
            # A part must not take the place of a dataset that is named like one.
            parts = 1 if any(f"{name}_{number}" in plan.datasets for number in range(outputs.parts)) else outputs.parts
            folder, count = run.folder.location / f"predictions/{model}", dataset.samples * dataset.repeats
            predict = stack.enter_context(predictions.writing_predictions(folder, name, count, parts))
        if scores:
            file = run.folder.location / f"results/{model}/{name}.json"
            detail = stack.enter_context(json_items(file, head=scores, numbered={"type": kind} if kind else None))
        # OpenCompass lists all questions once for each run, but a question's rotations together.
        later: list[dict[Add, DiskList]] = [
            defaultdict(DiskList) for _ in range(1 if dataset.circular else dataset.repeats)
        ]

        def put(add: Add, item: Any, repeat: int) -> None:
            later[repeat][add].append(pickle.dumps(item)) if 0 < repeat < len(later) else add(item)

        for number, question in enumerate(questions(rows, dataset.repeats)):
            if dataset.circular:
                # OpenCompass turns the options the other way round.
                question = (question[0], *question[:0:-1])
            records = [
                predictions.generated(row.sample, row.request, row.reply, as_turns=as_turns, lengths=outputs.lengths)
                if dataset.method == "gen"
                else predictions.compared(row.sample, row.request, row.reply)
                for row in question
            ]
            verdicts = [row.verdict for row in question if row.verdict]
            for repeat, record in enumerate(records):
                if predict:
                    put(predict, record, repeat)
                if detail and kind:
                    put(detail, results.row_details(record, verdicts[repeat]), repeat)
                elif detail and dataset.circular:
                    row = number * dataset.repeats + repeat
                    detail(results.rotation_details(dataset, row, question[repeat].sample, record, verdicts[repeat]))
            if detail and not (kind or dataset.circular):
                detail(results.question_details(dataset, number, records, verdicts))
        for add, items in (waiting for own in later for waiting in own.items()):
            for item in items:
                add(pickle.loads(item))


def _lines(run: RunReader, plan: PlanHeader, summary: Summary) -> dict[str, Line]:
    """Each dataset, then its subsets, and last the spec's groups."""
    rows: dict[tuple[str, str | None], dict[str, list[ScoreRow]]] = defaultdict(lambda: defaultdict(list))
    for row in summary.rows:
        rows[row.dataset, row.subset][row.model].append(row)
    lines = {}
    for name, dataset in plan.datasets.items():
        parts = [(own.name, own.protocol) for own in dataset.subsets if own.name]
        for subset, protocol in [(None, dataset.protocol), *parts]:
            title = f"{name}_{subset}" if subset else name
            line = Line(protocol[:_VERSION_DIGITS], _MODES[dataset.method])
            for model, own in rows[name, subset].items():
                if scores := results.metrics(dataset, own, extract_rate=plan.outputs.extract_rate):
                    if dataset.circular and not subset:
                        verdicts = run.verdicts(model, name)
                        scores = results.rotation_metrics(questions(verdicts, dataset.repeats), scores)
                    line.scores[model] = scores
            lines[f"{name}/{subset}" if subset and (title in plan.datasets or title in plan.groups) else title] = line
    for name, members in plan.groups.items():
        modes = {lines[member].mode for member in members if member in lines}
        lines[name] = line = Line(mode=modes.pop() if len(modes) == 1 else "mixed", is_group=True)
        for model, [row] in rows[name, None].items():
            if row.score is not None:
                line.scores[model] = {"naive_average" if row.metric == "average" else row.metric: row.score}
    return lines
