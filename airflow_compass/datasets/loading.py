"""Loading and checking one dataset."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from airflow_compass.datasets import registry, vlmevalkit
from airflow_compass.datasets.drawing import chosen_indexes
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.images import ImageLoader
from airflow_compass.datasets.opencompass_names import in_our_terms
from airflow_compass.datasets.prompts.layout import Item, Layout, expected_columns
from airflow_compass.datasets.prompts.shots import Shots
from airflow_compass.datasets.rows import Columns, Row, Split
from airflow_compass.errors import InputError, suggest
from airflow_compass.fields import as_text
from airflow_compass.records import PlannedScorer, Sample
from airflow_compass.scoring import Scorer, open_scorer, plan_scorer
from airflow_compass.scoring.turns import at_turns
from airflow_compass.spec import DatasetSpec, Generation, Method
from airflow_compass.store.samples import Samples

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    spec: DatasetSpec
    """As the user wrote it."""
    entry: Entry | None
    method: Method
    scorer: PlannedScorer
    metrics: tuple[str, ...] | None
    samples: Samples
    """Subset by subset."""
    notices: list[str]
    subsets: Sequence[str] = ()
    rotations: int = 0
    """Under circular evaluation, how often each question is asked."""
    images: dict[str, bytes] = field(default_factory=dict)
    min_tokens: int = 0
    """The fewest tokens that a bridge's tool lets a local model write."""

    @property
    def subset_max_tokens(self) -> dict[str, int]:
        limit = self.entry.max_tokens if self.entry else None
        return {subset: limit(subset) for subset in self.subsets} if callable(limit) else {}

    def suggested_generation(self, *, chat: bool) -> Generation:
        if self.entry:
            return self.entry.generation(self.subsets, chat=chat)
        # A base model goes on to invent the next example, which would begin after a blank line.
        return Generation(stop=["\n\n"] if self.spec.shots and not self.spec.solution and not chat else [])


def load_dataset(given: DatasetSpec, seed: int, entry: Entry | None = None) -> Dataset:
    """`entry` takes the place of the one that the spec names."""
    where = f"Dataset {given.name!r}"
    if entry is None and given.bridge:
        from airflow_compass.bridges.loading import load_bridged

        return load_bridged(given, *given.bridge, seed)
    given, renamed = (given, []) if entry else in_our_terms(given)
    if entry is None and not given.path:
        entry = registry.find(given.from_ or given.name, where)
    parts = _catalog_parts(given, entry) if entry else [(given, _own_splits(given))]
    makers: list[Iterator[Sample]] = []
    scorers: dict[str, PlannedScorer] = {}
    images = ImageLoader()
    notices = renamed + ([f"{where}: {entry.departure}"] if entry and entry.departure else [])
    for spec, splits in parts:
        if spec.examples:
            examples = read_rows(spec.examples, spec.encoding, expected_columns(spec))
            splits = [replace(split, examples=examples) for split in splits]
        if spec.method is None and spec.scorer == "perplexity":
            spec = spec.model_copy(update={"method": "ppl"})
        layout = Layout(spec, [row for split in splits for row in split.rows], seed, splits[0].examples or (), images)
        planned = scorers[splits[0].subset or ""] = plan_scorer(layout.scorer, where)
        scorer = open_scorer(planned)
        _require_fit(spec, planned, scorer, where)
        if scorer.needs_reference or (spec.shots and not spec.solution):
            layout.require_answers()
        makers.append(_samples(spec, layout, splits, scorer, seed, alike=entry is None))
        notices += layout.notices
        if vlmevalkit.ROTATIONS in layout.columns.names and not planned.settings.get("circular"):
            notices.append(f"{where}: its scorer is not circular, so only each question's first row is asked.")
    if entry and entry.for_subset and "scorer" in entry.for_subset(next(iter(scorers))) and not given.scorer:
        planned = plan_scorer({"by_subset": {"scorers": scorers}}, where)
    samples = Samples(itertools.chain(*makers))
    subsets = [name or "" for name, _, _ in samples.subsets]
    rotations = samples.most_rotations if planned.settings.get("circular") else 0
    planned = planned.model_copy(update={"turns": samples.most_turns})
    method, notices = spec.method or "gen", list(dict.fromkeys(notices))
    if method != "gen" and (planned.turns > 1 or images.contents):
        raise InputError(f"{where}: conversations and images need method: gen.")
    metrics = open_scorer(planned).metrics
    return Dataset(given, entry, method, planned, metrics, samples, notices, subsets, rotations, images.contents)


def sample_ids(spec: DatasetSpec, samples: Iterable[Sample]) -> Iterator[tuple[str | None, int, str]]:
    """The subset, index and id of each sample that has one. In a user's file, a column named id serves unasked."""
    if spec.id or not spec.path:
        yield from ((sample.subset, sample.index, sample.id) for sample in samples if sample.id)
        return
    for split in _own_splits(spec):
        if column := Columns(split.rows, spec.path).find("id"):
            for index, row in enumerate(split.rows):
                yield split.subset, index, as_text(row.values.get(column)).strip()


def _catalog_parts(given: DatasetSpec, entry: Entry) -> list[tuple[DatasetSpec, list[Split]]]:
    """The splits, with the settings that hold for them."""
    unlisted = [name for name in given.subsets or () if entry.open_subsets and name not in entry.subsets]
    chosen = _chosen(given, [*entry.subsets, *sorted(set(unlisted))])
    first = entry.complete(given, chosen[0])
    splits = entry.splits(chosen, with_examples=bool(first.shots) and not first.examples)
    return (
        [(entry.complete(given, split.subset), [split]) for split in splits] if entry.for_subset else [(first, splits)]
    )


def _require_fit(spec: DatasetSpec, planned: PlannedScorer, scorer: Scorer, where: str) -> None:
    method = spec.method or "gen"
    if method not in scorer.methods:
        raise InputError(
            f"{where}: the {planned.name} scorer cannot score the method {method}. Use method: {scorer.methods[0]}"
            + (". Comparing options needs choices and the choice scorer." if method != "gen" else ".")
        )
    if planned.settings.get("circular") and (spec.repeats > 1 or (spec.continuation and method != "gen")):
        raise InputError(f"{where}: circular evaluation goes with neither repeats nor a continuation. Remove one.")


def _own_splits(spec: DatasetSpec) -> list[Split]:
    rows = read_rows(spec.path or "", spec.encoding, expected_columns(spec), spec.sheet)
    rows = vlmevalkit.questions(rows) if vlmevalkit.is_vlmevalkit(rows) else rows
    groups: dict[str | None, list[Row]] = {None: rows}
    if spec.group_by:
        column, groups = Columns(rows, rows[0].file).require(spec.group_by, "group_by"), {}
        for row in rows:
            if not (name := row.text(column).strip()):
                raise row.error(f"{column} is empty, so the row belongs to no subset. Fill it in.")
            groups.setdefault(name, []).append(row)
    return [Split(name, groups[name]) for name in _chosen(spec, sorted(filter(None, groups)))]


def _chosen(spec: DatasetSpec, subsets: Sequence[str]) -> list[str | None]:
    """In the source's order, so that the order in a spec changes no protocol."""
    for name in spec.subsets or ():
        if name not in subsets:
            raise InputError(f"Dataset {spec.name!r} has no subset {name!r}. {suggest(name, subsets)}")
    return [name for name in subsets if name in (spec.subsets or subsets)] or [None]


def _samples(
    spec: DatasetSpec, layout: Layout, splits: Sequence[Split], scorer: Scorer, seed: int, *, alike: bool
) -> Iterator[Sample]:
    """`alike` says that all the splits come from one file, and so write their references in one way."""
    together = layout.items([row for split in splits for row in split.rows] if alike else ())
    id_column = layout.columns.require(spec.id, "id") if spec.id else None
    for split in splits:
        items = itertools.islice(together, len(split.rows)) if alike else layout.items(split.rows)
        items, candidates = itertools.tee(items)
        shots = _shots(spec, layout, split, candidates, seed)
        # Where it was not read, it would keep each item that is.
        del candidates
        ids: dict[str, Row] = {}
        chosen = chosen_indexes(spec, map(layout.content_of, split.rows), len(split.rows), seed)
        for index, item in enumerate(items):
            # The rows that are left out are checked all the same.
            if index not in chosen:
                continue
            sample = Sample(
                subset=split.subset,
                index=index,
                id=_unique_id(item.row, id_column, ids) if id_column else None,
                preamble=shots.preamble(item),
                question=layout.images.pinned(item.question),
                later_turns=[layout.images.pinned(turn) for turn in item.later_turns],
                choices=item.choices,
                continuations=layout.continuations(item),
                contexts=layout.contexts(item),
                rotations=layout.rotations(item) if getattr(scorer.settings, "circular", False) else [],
                reference=item.reference,
                row=layout.row_of(item) if scorer.reads_row else {},
            )
            turns = at_turns(sample) if sample.later_turns else [sample]
            if scorer.needs_reference and (turns[-1].reference == [] or not as_text(turns[-1].reference).strip()):
                raise item.row.error("the answer is empty. Fill it in, or remove the row.")
            for turn in turns:
                if (turn.reference is not None or not scorer.needs_reference) and (objection := scorer.objection(turn)):
                    raise item.row.error(f"{objection}.")
            yield sample


def _shots(spec: DatasetSpec, layout: Layout, split: Split, items: Iterable[Item], seed: int) -> Shots:
    own = split.examples is not None
    count = len(split.examples or ()) if spec.shots is None and spec.examples else spec.shots or 0
    pool = list(layout.items(split.examples or ()) if own else items) if count else []
    shots = Shots(layout, pool, count, shuffle_by=None if own else seed)
    if count and (available := len(shots) - (not own)) < count:
        source = f"the subset {split.subset!r}" if split.subset else "it"
        raise InputError(f"Dataset {spec.name!r}: shots is {count}, but {source} has only {available} examples.")
    return shots


def _unique_id(row: Row, column: str, seen: dict[str, Row]) -> str:
    name = row.text(column).strip()
    if not name or name in seen:
        problem = f"is also that of {seen[name].place}" if name else "is empty"
        raise row.error(f"the id {name!r} {problem}. Give each row an id of its own.")
    seen[name] = row
    return name
