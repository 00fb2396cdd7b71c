"""predictions/MODEL/DATASET.json: each prompt with its reply."""

import contextlib
import itertools
import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from airflow_compass.backends.prompts import as_messages
from airflow_compass.errors import InputError
from airflow_compass.opencompass.export.json_stream import Add, json_items
from airflow_compass.records import LETTERS, Message, Option, Reply, Request, Sample
from airflow_compass.store import Location

LABEL = "label: "
EXAMPLES = "in-context examples"
ROLES = {"user": "HUMAN", "assistant": "BOT", "system": "SYSTEM"}
_FEWEST_IN_A_FILE = 16


def shown_prompt(prompt: str | list[Message]) -> Any:
    if isinstance(prompt, str):
        return prompt
    return [{"role": ROLES.get(own["role"], own["role"]), "prompt": own["content"]} for own in prompt]


def generated(sample: Sample, request: Request, reply: Reply, *, as_turns: bool, lengths: bool) -> dict[str, Any]:
    """`as_turns` says that the model took messages, which are then shown without its chat template."""
    if sample.later_turns:
        return _conversation(sample, request, reply, lengths=lengths)
    prompt = reply.prompt
    if as_turns and isinstance(prompt, str):
        prompt = as_messages(request, reply.dropped_examples)
    elif not as_turns and not isinstance(prompt, str):
        prompt = "\n".join(message["content"] for message in prompt)
    record = {"origin_prompt": shown_prompt(prompt), "prediction": _said(reply), "gold": sample.reference}
    if lengths:
        record |= {"res_length": reply.reply_tokens, "all_input_length": reply.prompt_tokens}
        for turn in record["origin_prompt"] if as_turns else ():
            # Only the whole prompt was counted.
            turn["input_length"] = reply.prompt_tokens if len(prompt) == 1 else None
    return record if reply.error is None else record | {"error": reply.error}


def all_turns(sample: Sample, request: Request) -> list[Message]:
    """A conversation's messages, with an empty one for each of the model's replies."""
    slot = Message(role="assistant", content="")
    return [message for turn in (as_messages(request), *sample.later_turns) for message in (*turn, slot)]


def _conversation(sample: Sample, request: Request, reply: Reply, *, lengths: bool) -> dict[str, Any]:
    turns = reply.turns
    record = {
        "origin_prompt": all_turns(sample, request),
        "prediction": list(map(_said, turns)),
        "gold": sample.reference,
    }
    if lengths:
        record["res_length"] = [own.reply_tokens for own in turns]
        record["all_input_length"] = [own.prompt_tokens for own in turns]
    return record if reply.error is None else record | {"error": reply.error}


def _said(reply: Reply) -> str:
    return reply.text if reply.reasoning is None else f"{reply.reasoning}</think>{reply.text}"


def compared(sample: Sample, request: Request, reply: Reply) -> dict[str, Any]:
    """The examples stand once. Repeating them for each option would make MMLU's files half a gigabyte."""
    if reply.error is not None:
        return {"prediction": "", "gold": sample.reference, "error": reply.error}
    whole, asked = str(reply.prompt), (sample.contexts or [sample.question[0]["content"]])[0]
    start = max(whole.rfind(asked), 0) if sample.preamble.examples else 0
    question, labels, names = whole[start:], {}, _label_names(sample)
    logprobs = [_as_compared(option, request) for option in reply.options]
    for at, option in enumerate(reply.options):
        text = (question.replace(asked, sample.contexts[at]) if sample.contexts else question) + option.text
        own: dict[str, Any] = {"testing input": text, "prompt": text}
        if request.method == "ppl":
            own |= {"PPL": -logprobs[at], "BPB": -option.logprob * option.tokens / len(text.encode())}
        else:
            own["Loglikelihood"] = option.logprob
        labels[f"{LABEL}{names[at]}"] = own
    first = {"origin_prompt": next(iter(labels.values()))["prompt"]} if request.method == "ppl" else {}
    best = names[logprobs.index(max(logprobs))]
    return {EXAMPLES: whole[:start], **first, **labels, "prediction": best, "gold": sample.reference}


def _label_names(sample: Sample) -> Sequence[Any]:
    """A bridge's options go by the names that its references use."""
    return (sample.row.get("labels") or range(len(sample.continuations))) if sample.preamble.verbatim else LETTERS


def _as_compared(option: Option, request: Request) -> float:
    """Through its bridge, OpenCompass's mean also counts a text's first token, which has no loss."""
    bridged = request.preamble.verbatim and request.method == "ppl"
    return option.logprob * option.tokens / (option.tokens + 1) if bridged else option.logprob


def prediction_files(folder: Location, dataset: str, others: Collection[str] = ()) -> list[Location]:
    """Those that are there, in order. `others` are datasets whose names might look like a part's."""
    present = set(folder.names()) - {f"{other}.json" for other in others if other != dataset}
    parts = itertools.takewhile(present.__contains__, (f"{dataset}_{number}.json" for number in itertools.count()))
    return [folder / name for name in ([f"{dataset}.json"] if f"{dataset}.json" in present else parts)]


@contextlib.contextmanager
def writing_predictions(folder: Location, dataset: str, rows: int, parts: int) -> Iterator[Add]:
    size, added = max(_FEWEST_IN_A_FILE, math.ceil(rows / parts)), 0
    add_to_file: Add

    def add(record: Any) -> None:
        nonlocal added, add_to_file
        if added % size == 0:
            stack.close()
            name = dataset if size >= rows else f"{dataset}_{added // size}"
            add_to_file = stack.enter_context(json_items(folder / f"{name}.json", numbered={}))
        add_to_file(record)
        added += 1

    with contextlib.ExitStack() as stack:
        yield add


def read_json(file: Location) -> dict[str, Any]:
    try:
        content = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON: {error}. Restore the file, or remove it.") from None
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected one JSON object. Restore the file, or remove it.")
    return content


def read_predictions(file: Location) -> list[dict[str, Any]]:
    content = read_json(file)
    for number in map(str, range(len(content))):
        if not isinstance(content.get(number), dict) or "prediction" not in content[number]:
            raise InputError(f'{file}: the entry "{number}" is missing, or has no prediction. Restore the file.')
    return [content[str(number)] for number in range(len(content))]


def options_of(record: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {key.removeprefix(LABEL): value for key, value in record.items() if key.startswith(LABEL)}
