"""What the reader makes of a reply."""

from typing import NamedTuple


class Answer(NamedTuple):
    """What a reply commits to.

    Attributes:
        text: The value, or None if there is none.
        unclear: Whether there seems to be one, which the rules could not single out.
    """

    text: str | None
    unclear: bool = False


NO_ANSWER = Answer(None)
UNCLEAR = Answer(None, unclear=True)
