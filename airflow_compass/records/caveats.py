"""What a reader of a score must know about it."""

from collections.abc import Iterable

from airflow_compass.records.base import Record


class Caveat(Record):
    """Something that bent a published score, and that the user chose or nobody can decide."""

    kind: str
    """Such as `cut_off` or `failed`. A score has at most one caveat of each kind."""
    replies: int
    """How many replies it concerns."""
    message: str
    """What happened, and the fix."""


def one_of_each_kind(caveats: Iterable[Caveat]) -> list[Caveat]:
    """Join the caveats that are of the same kind."""
    by_kind: dict[str, Caveat] = {}
    for caveat in caveats:
        if earlier := by_kind.get(caveat.kind):
            by_kind[caveat.kind] = Caveat(
                kind=caveat.kind,
                replies=earlier.replies + caveat.replies,
                message=f"{earlier.message} {caveat.message}",
            )
        else:
            by_kind[caveat.kind] = caveat
    return list(by_kind.values())


def failed_caveat(failed: int, replies: int) -> Caveat:
    """Return the caveat of a score that is published under `allow_failed`."""
    return Caveat(
        kind="failed",
        replies=failed,
        message=f"{failed} of {replies} replies failed, and allow_failed leaves them out. The interval allows for "
        "their being wrong or right. Mend the cause, and run again.",
    )


def shortened_caveat(shortened: int, replies: int) -> Caveat:
    """Return the caveat of a score whose prompts did not all keep their few-shot examples."""
    return Caveat(
        kind="shortened",
        replies=shortened,
        message=f"{shortened} of {replies} prompts lost examples to fit the model's window. "
        "Lower the dataset's shots, or give the model a larger window.",
    )


def implied_caveats(*, replies: int, cut_off: int, failed: int, shortened: int) -> list[Caveat]:
    """Return the caveats of a score in a summary that stores none, as those of release 0.1.0 do not."""
    caveats = []
    # Such a summary does not say whose limit it was, so the default of quality.max_share.cut_off decides.
    if cut_off > replies / 10:
        message = f"{cut_off} of {replies} replies were cut off. Evaluate again with a higher generation.max_tokens."
        caveats.append(Caveat(kind="cut_off", replies=cut_off, message=message))
    if failed:
        caveats.append(failed_caveat(failed, replies))
    if shortened:
        caveats.append(shortened_caveat(shortened, replies))
    return caveats
