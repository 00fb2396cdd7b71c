"""What the stages hand to each other. All but `Request` and `Access` is stored, so the fields are a format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, NotRequired

from pydantic import BaseModel, ConfigDict, Field, computed_field
from typing_extensions import TypedDict

from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.spec import GateSpec, Generation, Method, ModelSpec
from airflow_compass.spec.gates import QualitySpec
from airflow_compass.spec.loading import API_BACKENDS
from airflow_compass.spec.outputs import Outputs

FORMAT = 1
LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
IMAGE_MARK = "\ufffc"
_CREDENTIAL = re.compile(r"auth|key|token|secret|passw|cookie|sig|code", re.IGNORECASE)

Status = Literal["correct", "wrong", "unanswered", "failed", "scored"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, ser_json_inf_nan="constants")


class Message(TypedDict):
    role: str
    content: str
    images: NotRequired[list[str]]
    """One for each `IMAGE_MARK` in the content. An image is named by its SHA-256 and its type, as in 9f2c….png."""


def media_type(image: str) -> str:
    return f"image/{image.rpartition('.')[2]}"


def characters(messages: list[Message]) -> int:
    return sum(len(message["content"]) for message in messages)


class Preamble(Record):
    """What comes before a question, and is shared by many."""

    system: list[Message] = []
    instruction: str = ""
    chat_instruction: str = ""
    """Follows the instruction, for chat models only."""
    base_cue: str = ""
    """Opens each answer on a new line, for base models only."""
    verbatim: bool = False
    """Continuations follow the prompt as they are, and are cut into tokens as a bridge's tool cuts them."""
    examples: list[list[Message]] = []
    """Kept apart, so that a backend can drop whole ones to fit."""

    @cached_property
    def digest(self) -> str:
        cue = [["cue", self.base_cue]] * bool(self.base_cue) + [["verbatim"]] * self.verbatim
        return digest(self.system, self.instruction, self.examples, *filter(None, [self.chat_instruction]), *cue)

    @cached_property
    def length(self) -> int:
        return len(self.instruction) + sum(map(characters, (self.system, *self.examples)))


class Rotation(Record):
    """A question with its options moved round."""

    question: list[Message]
    choices: list[str]
    continuations: list[str]
    reference: str


class Wording(Record):
    """A question as a bridge's tool puts it to one kind of model."""

    question: list[Message]
    continuations: list[str] = []
    contexts: list[str] = []


# What is made for each sample has factories as defaults, since pydantic would deep-copy a literal each time.
class Sample(Record):
    subset: str | None = None
    index: int
    id: str | None = None
    preamble: Preamble = Preamble()
    question: list[Message]
    choices: list[str] = Field(default_factory=list)
    continuations: list[str] = Field(default_factory=list)
    """What the likelihood methods score, one for each choice."""
    contexts: list[str] = Field(default_factory=list)
    """Where the choices differ in what comes first: the question's last message, for each continuation."""
    reference: Any = None
    row: dict[str, Any] = Field(default_factory=dict)
    """Kept only for scorers that read it."""
    rotations: list[Rotation] = Field(default_factory=list)
    """Under circular evaluation, what the repeats after the first are asked."""
    later_turns: list[list[Message]] = Field(default_factory=list)
    """In a conversation, what follows each reply but the last. The reference then lists one for each turn."""
    wordings: dict[str, Wording] = Field(default_factory=dict)
    """What a "chat" model or an "api" is asked, where that is not what a base model is."""

    def worded_for(self, model: ModelSpec) -> "Sample":
        if not self.wordings or model.chat is False or model.options.get("one_message"):
            return self
        own = (self.wordings.get("api") if model.backend in API_BACKENDS else None) or self.wordings.get("chat")
        return self.model_copy(update=dict(own)) if own else self

    def as_asked(self, repeat: int) -> "Sample":
        turn = repeat % (len(self.rotations) + 1)
        return self.model_copy(update=dict(self.rotations[turn - 1])) if turn else self


class SampleName(NamedTuple):
    dataset: str
    subset: str | None
    position: int
    repeat: int

    def __str__(self) -> str:
        repeat = f", repeat {self.repeat}" if self.repeat else ""
        return f"{'/'.join(filter(None, (self.dataset, self.subset)))} #{self.position}{repeat}"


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
        return int(self.key[:8], 16) >> 1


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


class Judgment(Record):
    """A judge's answer to one question about a reply."""

    key: str
    """Of the request. Samples with the same one were judged together."""
    verdict: str | None
    reasoning: str = ""
    error: str | None = None
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    seconds: float | None = None
    run: str | None = None


class Verdict(Record):
    name: SampleName
    status: Status
    scores: dict[str, float] = Field(default_factory=dict)
    """By metric, from 0 to 1, the primary one first. Empty for an unanswered sample, which earns 0 in each."""
    extracted: str | None = None
    cut_off: bool = False
    dropped_examples: int = 0
    error: str | None = None
    note: str | None = None
    """Why it is wrong, where the answer does not show that: a time limit, a program's error."""
    counts: dict[str, list[float]] = Field(default_factory=dict)
    """For metrics that are no mean of samples, such as BLEU: this sample's share of the sums behind them."""
    judgments: list[Judgment] = Field(default_factory=list)
    steps: list[list[bool | None]] = Field(default_factory=list)
    """Under a cascade, for each scored turn: whether each step accepted the reply, or None if it did not see it."""


@dataclass(frozen=True)
class Access:
    """How to reach a model. It may hold secrets, so it is never stored or shown."""

    base_url: str | None = None
    api_key: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    query: dict[str, str] = field(default_factory=dict, repr=False)
    api_version: str | None = None
    identity: dict[str, Any] = field(default_factory=dict, repr=False)
    """Settings for exchanging a workload's identity for access, in place of a key."""

    @property
    def secrets(self) -> list[str]:
        """All that errors and logs must not show."""
        return [secret for secret in (self.api_key, *self.credentials, *self.headers.values()) if secret]

    @property
    def credentials(self) -> list[str]:
        """The key, and the values of the headers and query parameters that are named like one, less any scheme."""
        named = [str(value) for name, value in (self.headers | self.query).items() if _CREDENTIAL.search(name)]
        return [text.split()[-1] for text in (self.api_key or "", *named) if text.strip()]


class PlannedModel(Record):
    spec: ModelSpec
    """With each moving part pinned: revisions, chat, dtype."""
    ingredients: dict[str, Any]
    """All that can change a reply, and nothing else."""
    source: str
    reuse: Literal["always", "within_run", "never"] = "always"
    methods: list[Method] = ["gen"]
    window: int | None = None
    reply_shares_window: bool = True
    """False for an encoder-decoder."""
    sees_images: bool = False
    always_samples: bool = False
    """It samples in its own way although it is given no temperature, so repeats differ."""
    unavailable: str | None = None
    """Why an optional model could not be planned. Its shards fail with this."""

    @property
    def loads_weights(self) -> bool:
        return "weights" in self.ingredients

    @computed_field  # type: ignore[prop-decorator]
    @cached_property
    def fingerprint(self) -> str:
        return digest(self.ingredients)


class PlannedScorer(Record):
    name: str
    settings: dict[str, Any] = {}
    version: str
    """Changes whenever a verdict could."""
    source: str | None = None
    """The text of a user's scorer file, which a pod could not otherwise see."""
    turns: int = 1
    """Of the longest conversation."""

    @property
    def is_users(self) -> bool:
        return ":" in self.name


class PlannedSubset(Record):
    name: str | None
    samples: int
    protocol: str
    drawn: list[int] | None = None
    """Under a `limit`, each sample's index in the whole subset."""

    @property
    def indexes(self) -> Sequence[int]:
        return self.drawn or range(self.samples)


class PlannedDataset(Record):
    name: str
    content: str
    """The digest of the stored samples."""
    protocol: str
    method: Method
    scorer: PlannedScorer
    metrics: list[str]
    """The primary one first. Empty where only a user's scorer can tell."""
    repeats: int
    subsets: list[PlannedSubset]
    mean_prompt_length: int
    average: Literal["samples", "subsets"] = "samples"
    k: list[int] = []
    """Of pass@k and G-Pass@k. Empty for the defaults."""
    circular: bool = False
    """The repeats are the rotations of a question's options."""
    has_images: bool = False
    judged: bool = False
    baseline: str | None = None
    """The model with whose replies a judge compares the others'."""
    directions: dict[str, bool] = {}
    """By metric, whether higher is better, where the spec says."""

    @property
    def samples(self) -> int:
        return sum(subset.samples for subset in self.subsets)


class Piece(Record):
    """A range of one dataset's samples, counted across its subsets."""

    dataset: str
    start: int
    stop: int
    decoding: Decoding


class Shard(Record):
    id: str
    """The digest of all that decides its artifacts."""
    label: str
    model: str
    pieces: list[Piece]


class Outline(Record):
    """All of a plan but its shards, which can be very many."""

    format: int = FORMAT
    run: str
    name: str
    seed: int
    allow_failed: float
    max_cost: float | None = None
    cache_dir: str | None
    models: dict[str, PlannedModel]
    datasets: dict[str, PlannedDataset]
    groups: dict[str, dict[str, float]]
    gates: list[GateSpec]
    quality: QualitySpec
    notices: list[str]
    versions: dict[str, str]
    outputs: Outputs = Outputs()
    judge: PlannedModel | None = None
    """With its generation settings filled in."""

    @property
    def is_gated(self) -> bool:
        return bool(self.gates) or self.quality.can_fail_the_gate

    def members(self, name: str) -> dict[str, float]:
        """The weight of each dataset that a dataset's or a group's name stands for."""
        return {name: 1.0} if name in self.datasets else self.groups[name]

    def is_judged(self, shard: Shard) -> bool:
        """A baseline ties with itself, which needs no judge."""
        datasets = (self.datasets[piece.dataset] for piece in shard.pieces)
        return any(dataset.judged and dataset.baseline != shard.model for dataset in datasets)

    def compares(self, shard: Shard) -> bool:
        """Whether scoring the shard needs another shard's replies."""
        return any(self.datasets[piece.dataset].baseline not in (None, shard.model) for piece in shard.pieces)

    def tolerated_failures(self, dataset: str) -> int:
        replies = self.datasets[dataset].samples * self.datasets[dataset].repeats
        # The nudge keeps 0.29 * 100, which is 28.999…, at 29.
        return int(self.allow_failed * replies + 1e-9)


class Plan(Outline):
    shards: list[Shard]

    def shard(self, shard_id: str) -> Shard:
        for shard in self.shards:
            if shard.id == shard_id:
                return shard
        raise InputError(f"Run {self.run} was planned again without this shard. Clear plan with all that follows it.")


class ScoreRow(Record):
    model: str
    fingerprint: str
    chat: bool | None
    dataset: str
    subset: str | None
    protocol: str
    method: Method
    metric: str
    primary: bool
    higher_is_better: bool = True
    score: float | None
    low: float | None
    high: float | None
    samples: int
    repeats: int
    unanswered: int
    cut_off: int
    failed: int
    missing: int
    """Neither scored nor known to have failed: their shard did not get that far."""
    shortened: int
    """Asked with fewer examples than planned, to fit the model's window."""
    flagged: bool
    """Published under `allow_failed`, although samples failed."""
    if_failed_wrong: float | None
    if_failed_right: float | None
    standard_error: float | None = None
    """Where the score is a plain mean of two or more questions."""
    group: bool = False
    """`dataset` names a group, and the score is the weighted mean of its datasets' primary scores."""


class ShardProblem(Record):
    shard: str
    label: str
    problem: str
    optional: bool = False


class Usage(Record):
    """One model's. Tokens and cost are those of the replies that this run paid for."""

    model: str
    replies: int
    cached_replies: int
    prompt_tokens: int
    reply_tokens: int
    mean_seconds: float | None
    cost: float | None
    saved: float | None
    """What the cached replies would have cost."""


class CascadeStatistics(Record):
    """For one model on one dataset, under OpenCompass's names. The rules are the steps that call no judge."""

    model: str
    dataset: str
    total_samples: int
    rule_correct: int
    rule_accuracy: float
    llm_evaluated: int
    llm_correct: int
    llm_accuracy: float | None
    final_correct: int
    final_accuracy: float
    parallel_mode: bool
    judge_calls_saved: int


class Summary(Record):
    format: int = FORMAT
    run: str
    name: str
    location: str
    complete: bool
    rows: list[ScoreRow]
    usage: list[Usage] = []
    cascades: list[CascadeStatistics] = []
    incomplete_shards: list[ShardProblem]
    notices: list[str]

    @property
    def blocking_shards(self) -> list[ShardProblem]:
        """The incomplete shards of models that are not optional."""
        return [shard for shard in self.incomplete_shards if not shard.optional]
