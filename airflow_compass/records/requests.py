"""What a model is asked, and what it replies."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from pydantic import Field

from airflow_compass.digest import digest
from airflow_compass.records.base import Record
from airflow_compass.records.messages import Message, Preamble, characters
from airflow_compass.records.samples import SampleName
from airflow_compass.spec import Generation, Method


class Decoding(Record):
    """Generation settings with each default filled in."""

    max_tokens: int = 512
    temperature: float = 0.0
    top_p: float | None = None
    top_k: int | None = None
    stop: list[str] = []
    subset_max_tokens: dict[str, int] = {}
    """The catalog's own limits, where they differ by subset and the spec sets none."""
    min_tokens: int = 0
    """The dataset's, where it asks for more than a local model's own option."""

    @classmethod
    def of(cls, generation: Generation) -> "Decoding":
        return cls(**generation.model_dump(exclude_none=True))

    @cached_property
    def digest(self) -> str:
        where_set = filter(None, [self.subset_max_tokens, self.min_tokens])
        return digest(self.max_tokens, self.temperature, self.top_p, self.top_k, sorted(self.stop), *where_set)

    def for_subset(self, subset: str | None) -> "Decoding":
        limit = self.subset_max_tokens.get(subset or "", self.max_tokens)
        return Decoding(**self.model_dump(exclude={"subset_max_tokens"}) | {"max_tokens": limit})


@dataclass(frozen=True, eq=False)
class Request:
    """One thing to ask of a model: generate a reply, or score continuations."""

    name: SampleName
    """For messages and recorded replies. Of its parts, only the repeat is identity."""
    preamble: Preamble
    question: list[Message]
    method: Method = "gen"
    continuations: list[str] = field(default_factory=list)
    decoding: Decoding = field(default_factory=Decoding)
    run_seed: int = 0
    contexts: list[str] = field(default_factory=list)
    """If given, each continuation follows its own context, which takes the place of the question's last message."""
    same_as: int | None = None
    """Under circular evaluation, the repeat that this one only fills in for, where a question has few options."""
    turn: int = 1
    """Like the name, for recorded replies."""
    schema: dict[str, Any] | None = None
    """The JSON that the reply should be, for a backend that can see to that. The prompt must do without."""
    read_image: Callable[[str], bytes] = field(default=lambda name: b"", repr=False)

    @property
    def images(self) -> list[str]:
        turns = (*self.preamble.examples, self.question)
        return [name for messages in turns for message in messages for name in message.get("images", ())]

    def apart(self) -> list["Request"]:
        """A request for each of `contexts`."""
        *earlier, last = self.question
        return [
            replace(
                self, question=[*earlier, Message(role=last["role"], content=own)], continuations=[text], contexts=[]
            )
            for own, text in zip(self.contexts, self.continuations, strict=True)
        ]

    @property
    def is_whole_text(self) -> bool:
        """The question itself is scored, as running text and never as a chat."""
        return self.method == "ppl" and (self.continuations == [""] or self.preamble.verbatim)

    @cached_property
    def key(self) -> str:
        """The digest of all that can change the reply, under which it is cached."""
        if self.schema is None:
            return self._key_without_schema()
        return digest(self._key_without_schema(), self.schema)

    def _key_without_schema(self) -> str:
        repeat = self.name.repeat if self.same_as is None else self.same_as
        prompt = (self.method, self.preamble.digest, self.question, repeat)
        if self.method != "gen":
            return digest(*prompt, self.continuations, *self.contexts)
        return digest(*prompt, self.decoding.digest, self.run_seed if self.decoding.temperature else None)

    @property
    def length(self) -> int:
        """The prompt's characters."""
        return self.preamble.length + characters(self.question)

    @property
    def seed(self) -> int:
        """The sampling seed: 31 bits, which every API accepts."""
        key = self.key if self.schema is None else self._key_without_schema()
        return int(key[:8], 16) >> 1


class Option(Record):
    text: str
    logprob: float
    """The sum over the continuation; for `ppl`, the mean over the whole text."""
    tokens: int
    greedy: bool | None = None
    """Whether each token was the model's likeliest. Known where a request has one continuation."""


class Reply(Record):
    prompt: str | list[Message] = ""
    """Exactly what the model was given."""
    text: str = ""
    reasoning: str | None = None
    options: list[Option] = Field(default_factory=list)
    cut_off: bool = False
    refused: bool = False
    dropped_examples: int = 0
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    """Reasoning included."""
    seconds: float | None = None
    """How long an API took over the attempt that succeeded."""
    run: str | None = None
    """The run that paid for it."""
    error: str | None = None
    """Set on a failure of ours, which is never scored or cached."""
    retryable: bool = True
    earlier: list["Reply"] = Field(default_factory=list)
    """In a conversation, the replies to the turns before this one."""

    @property
    def turns(self) -> list["Reply"]:
        return [*self.earlier, self.model_copy(update={"earlier": []})] if self.earlier else [self]

    @property
    def has_content(self) -> bool:
        return self.error is None and any(not own.refused and (own.options or own.text.strip()) for own in self.turns)


def said(reply: Reply) -> Message:
    """A reply as it joins the history: without its reasoning, and never empty, which some APIs refuse."""
    return Message(role="assistant", content=reply.text if reply.text.strip() else "(no reply)")
