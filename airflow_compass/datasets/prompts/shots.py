"""Choosing the solved examples that come before a question."""

from collections.abc import Sequence

from airflow_compass.datasets.prompts.layout import Item, Layout
from airflow_compass.digest import digest
from airflow_compass.records import Preamble


class Shots:
    """Questions share their examples, and so their prefix. One that is itself an example gets the next in its place."""

    def __init__(self, layout: Layout, pool: Sequence[Item], count: int, *, shuffle_by: int | None) -> None:
        """`shuffle_by` is a seed that orders the pool by content. Without it the pool's own order stands."""
        self._layout, self._count = layout, count
        if count and shuffle_by is not None:
            pool = sorted(pool, key=lambda item: digest(shuffle_by, item.question, item.reference))
            pool = list({_identity(item): item for item in pool}.values())
        self._pool = [(_identity(item), item) for item in pool[: 2 * count + 1]]
        self._instruction = layout.template(layout.instruction or "")
        self._preambles: dict[tuple[object, ...], Preamble] = {}

    def __len__(self) -> int:
        return len(self._pool)

    def preamble(self, item: Item) -> Preamble:
        own = _identity(item) if self._count else None
        chosen = [number for number, (identity, _) in enumerate(self._pool) if identity != own][: self._count]
        instruction = self._instruction.fill(item.row)
        key = (instruction, *(message["content"] for message in item.system), *chosen)
        if key not in self._preambles:
            examples = [self._layout.solved(self._pool[number][1]) for number in chosen]
            self._preambles[key] = Preamble(
                system=item.system,
                instruction=instruction,
                chat_instruction=self._layout.chat_instruction,
                base_cue=self._layout.base_cue,
                examples=examples,
            )
        return self._preambles[key]


def _identity(item: Item) -> str:
    texts = [*(message["content"] for message in item.question), *item.choices]
    texts += [key for message in item.question for key in message.get("images", ())]
    return " ".join(" ".join(texts).casefold().split())
