"""The records of predictions/MODEL/DATASET.json: each prompt with its reply."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from airflow_compass.backends.prompts import as_messages
from airflow_compass.file_names import file_name
from airflow_compass.opencompass.dialogues import TO_OPENCOMPASS_ROLE
from airflow_compass.opencompass.prediction_files import LABEL_PREFIX
from airflow_compass.records import LETTERS, Message, PlanHeader, Reply, Request, Sample
from airflow_compass.records.tool_shapes import public_calls
from airflow_compass.results.reader import SampleResult

_MIN_RECORDS_PER_PART = 16


def record_places(plan: PlanHeader, dataset: str) -> Iterator[tuple[str, int]]:
    """Yield the file name of each of a dataset's records, and the record's number in that file."""
    total = plan.datasets[dataset].samples * plan.datasets[dataset].repeats
    parts = plan.outputs.parts
    # A part must not take the place of a dataset that is named like one.
    if any(f"{dataset}_{part}" in plan.datasets for part in range(parts)):
        parts = 1
    size = max(_MIN_RECORDS_PER_PART, math.ceil(total / parts))
    for part, start in enumerate(range(0, total, size)):
        name = file_name(dataset, ".json" if size >= total else f"_{part}.json")
        for number in range(min(size, total - start)):
            yield name, number


def shown_prompt(prompt: str | list[Message]) -> Any:
    """Return a prompt as OpenCompass writes it: as text, or as turns with its names for the roles."""
    if isinstance(prompt, str):
        return prompt
    return [
        {"role": TO_OPENCOMPASS_ROLE.get(message["role"], message["role"]), "prompt": message["content"]}
        for message in prompt
    ]


def all_turns(sample: Sample, request: Request) -> list[Message]:
    """Return a conversation's messages, with an empty one in the place of each of the model's replies."""
    messages = []
    for turn in (as_messages(request), *sample.later_turns):
        messages += [*turn, Message(role="assistant", content="")]
    return messages


def generation_record(result: SampleResult, *, as_turns: bool, with_lengths: bool) -> dict[str, Any]:
    """Return the record of a generated reply.

    `as_turns` says that the model took messages, which are then shown without its chat template.
    """
    reply = result.reply
    if result.sample.later_turns and not reply.episode:
        record = _conversation_record(result, with_lengths=with_lengths)
    else:
        record = _single_turn_record(result, as_turns=as_turns, with_lengths=with_lengths)
    if calls := [call for turn in reply.turns for call in turn.tool_calls]:
        record["tool_calls"] = public_calls(calls)
    if reply.error is not None:
        record["error"] = reply.error
    return record


def _single_turn_record(result: SampleResult, *, as_turns: bool, with_lengths: bool) -> dict[str, Any]:
    sample, reply = result.sample, result.reply
    # Of an episode, only the first step stores its prompt.
    prompt = reply.turns[0].prompt
    if as_turns and isinstance(prompt, str):
        prompt = as_messages(result.request, reply.dropped_examples)
    elif not as_turns and not isinstance(prompt, str):
        prompt = "\n".join(message["content"] for message in prompt)
    record = {"origin_prompt": shown_prompt(prompt), "prediction": _full_text(reply), "gold": sample.reference}
    if with_lengths:
        record["res_length"] = reply.reply_tokens
        record["all_input_length"] = reply.prompt_tokens
    if with_lengths and as_turns:
        for turn in record["origin_prompt"]:
            # Only the whole prompt was counted.
            turn["input_length"] = reply.prompt_tokens if len(prompt) == 1 else None
    return record


def _conversation_record(result: SampleResult, *, with_lengths: bool) -> dict[str, Any]:
    sample, turns = result.sample, result.reply.turns
    record = {
        "origin_prompt": all_turns(sample, result.request),
        "prediction": [_full_text(turn) for turn in turns],
        "gold": sample.reference,
    }
    if with_lengths:
        record["res_length"] = [turn.reply_tokens for turn in turns]
        record["all_input_length"] = [turn.prompt_tokens for turn in turns]
    return record


def _full_text(reply: Reply) -> str:
    return reply.text if reply.reasoning is None else f"{reply.reasoning}</think>{reply.text}"


def likelihood_record(sample: Sample, reply: Reply, method: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the record of a reply that holds likelihoods, and each option's text and score by its label.

    The examples stand once. Repeating them for each option would make MMLU's files half a gigabyte.
    """
    if reply.error is not None:
        return {"prediction": "", "gold": sample.reference, "error": reply.error}, {}
    preamble, contexts = sample.preamble, sample.contexts
    prompt = str(reply.prompt)
    first_context = contexts[0] if contexts else sample.question[0]["content"]
    question_start = max(prompt.rfind(first_context), 0) if preamble.examples else 0
    question = prompt[question_start:]

    record: dict[str, Any] = {"in-context examples": prompt[:question_start]}
    labels = _option_labels(sample)
    options = {}
    logprobs = []
    for position, option in enumerate(reply.options):
        context = question.replace(first_context, contexts[position]) if contexts else question
        text = context + option.text
        logprob = option.logprob
        if method == "ppl":
            total_logprob = logprob * option.tokens
            if preamble.verbatim:
                # Through its bridge, OpenCompass's mean also counts a text's first token, which has no loss.
                logprob = total_logprob / (option.tokens + 1)
            record.setdefault("origin_prompt", text)
            entry = {"prompt": text, "PPL": -logprob, "BPB": -total_logprob / len(text.encode())}
        else:
            entry = {"prompt": text, "Loglikelihood": logprob}
        label = str(labels[position])
        options[label] = entry
        record[LABEL_PREFIX + label] = {"testing input": text, **entry}
        logprobs.append(logprob)
    record["prediction"] = labels[logprobs.index(max(logprobs))]
    record["gold"] = sample.reference
    return record, options


def _option_labels(sample: Sample) -> Sequence[Any]:
    """Return the options' names. Those of a bridge's dataset go by the names that its references use."""
    if not sample.preamble.verbatim:
        return LETTERS
    return sample.row.get("labels") or range(len(sample.continuations))
