"""The scores as a table of text."""

from collections.abc import Iterable, Sequence

from airflow_compass.records import CascadeStatistics, ScoreRow, Summary

HEADER = ("dataset", "model", "method", "metric", "score", "95% interval", "samples", "unanswered", "cut off", "failed")
TEXT_COLUMNS = 4


def score_table(summary: Summary) -> str:
    totals = by_dataset(row for row in summary.rows if row.subset is None)
    return "\n".join([*aligned([HEADER, *map(cells, totals)], TEXT_COLUMNS), *footnotes(totals, summary.cascades)])


def by_dataset(rows: Iterable[ScoreRow]) -> list[ScoreRow]:
    groups: dict[tuple[str, str | None], list[ScoreRow]] = {}
    for row in rows:
        groups.setdefault((row.dataset, row.subset), []).append(row)
    return [row for group in groups.values() for row in group]


def cells(row: ScoreRow) -> tuple[str, ...]:
    return (
        row.subset or row.dataset + " (group)" * row.group,
        row.model + {True: " (chat)", False: " (base)", None: ""}[row.chat],
        row.method,
        row.metric,
        "incomplete" if row.score is None else f"{row.score:.2f}{'*' * row.flagged}",
        "-" if row.score is None else f"{row.low:.1f} to {row.high:.1f}",
        f"{row.samples} x {row.repeats}" if row.repeats > 1 else str(row.samples),
        *map(str, (row.unanswered, row.cut_off, row.failed)),
    )


def footnotes(totals: Sequence[ScoreRow], cascades: Sequence[CascadeStatistics] = ()) -> list[str]:
    notes = ["* Leaves out the failed samples. Its interval allows for their being wrong or right."]
    notes *= any(row.flagged for row in totals)
    for row in totals:
        where = f"{row.model} on {row.dataset}"
        if row.shortened and row.primary:
            notes.append(f"{where}: {row.shortened} prompts lost examples to fit the model's window.")
        if row.metric == "first_answer_wins" and row.score is not None and not (row.low or 0) <= 50 <= (row.high or 0):
            notes.append(
                f"{where}: the judge has a position bias. The answer shown first won {row.score:.0f}% of its verdicts, "
                "not 50%. Each pair was judged in both orders, so this favours neither model."
            )
    return notes + [
        f"{own.model} on {own.dataset}: rules accepted {own.rule_correct} of {own.total_samples} replies, and the "
        f"judge {own.llm_correct} of the {own.llm_evaluated} that it saw. Judge calls saved: {own.judge_calls_saved}."
        for own in cascades
        if own.llm_evaluated or own.judge_calls_saved
    ]


def aligned(lines: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """The first columns flush left, and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if position < text_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(line, widths, strict=True))
        ).rstrip()
        for line in lines
    ]
