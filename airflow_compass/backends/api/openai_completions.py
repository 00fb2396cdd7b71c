"""The Completions route, for base models. It has likelihoods where the server echoes them, as vLLM does."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_compass.backends.api.chat_format import finish_reason_of, raise_reported_error, read_usage, served_by
from airflow_compass.backends.api.cut_prompts import describe_cut, is_too_few
from airflow_compass.backends.api.endings import is_finished, read_ending
from airflow_compass.backends.api.errors import ApiError, ErrorKind, UnscorableError
from airflow_compass.backends.api.openai_base import OpenAIBase
from airflow_compass.backends.api.usage import note_usage
from airflow_compass.backends.prompts import as_text, with_leading_space
from airflow_compass.backends.reasoning import opens_reasoning, split_reply
from airflow_compass.errors import InputError
from airflow_compass.records import Option, PlannedModel, Reply, Request
from airflow_compass.spec.backends import ALL_METHODS

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_PATH = "/completions"
_MOST_STOPS = 4
_NO_ECHO = "The server does not echo the prompt's log-probabilities, so it has no likelihoods. Use method: gen."


class OpenAICompletionsBackend(OpenAIBase):
    """A base model at an OpenAI-compatible server: the backend `openai` with `chat: false`."""

    traits = OpenAIBase.traits.model_copy(update={"methods": ALL_METHODS, "images": False, "tools": False})
    CHAT = False

    def resolve(self) -> PlannedModel:
        if self.options.stream:
            raise InputError(f"{self.label}: the option stream is for chat models. Remove it.")
        return super().resolve()

    def prompt_of(self, request: Request) -> str:
        return as_text(request)

    async def try_model_name(self, client: "AsyncOpenAI") -> None:
        await self.post(client, _PATH, {"model": self.spec.model, "prompt": []})

    async def ask(self, client: "AsyncOpenAI", request: Request) -> Reply:
        if request.method == "gen":
            decoding = request.decoding
            body = {
                "model": self.spec.model,
                "prompt": self.prompt_of(request),
                "max_tokens": decoding.max_tokens,
                **self.sampling_fields(decoding),
                "seed": request.seed if decoding.temperature else None,
            }
            return await self._refused_fields.send(request, body, partial(self._generate, client, request))
        if request.contexts:
            return await self._score_each_context(client, request)
        return await self._score(client, request)

    async def _generate(self, client: "AsyncOpenAI", request: Request, body: dict[str, Any]) -> Reply:
        """Generate text. A base model never stops by itself, so this server does get the stops.

        If one of them turns out to have cut the reasoning short, the model is asked again without them.
        """
        starts_in_reasoning = opens_reasoning(body["prompt"], self.spec.reasoning_markers)
        stops = [] if starts_in_reasoning else request.decoding.stop[:_MOST_STOPS]
        completions = [await self.post(client, _PATH, body | {"stop": stops or None})]
        text, ending = self._read_text(completions[0])
        if stops and is_finished(ending["finish_reason"]) and self._ends_in_reasoning(text):
            completions.append(await self.post(client, _PATH, body))
            text, ending = self._read_text(completions[1])
        return self.make_reply(
            request,
            text,
            starts_in_reasoning=starts_in_reasoning,
            **ending,
            **_total_usage(completions),
            **served_by(completions[-1]),
        )

    def _read_text(self, completion: Any) -> tuple[str, dict[str, Any]]:
        """Return a completion's text and the fields of its ending, or raise if it holds nothing that may be scored."""
        raise_reported_error(completion)
        choice = completion["choices"][0]
        raise_reported_error(choice)
        note_usage(read_usage(completion), choice.get("text") or "")
        ending = read_ending(finish_reason_of(choice), self.options.finish_reasons)
        if choice.get("text") is None and not (ending["cut_off"] or ending["refused"]):
            raise ApiError(ErrorKind.TRANSIENT, "The server sent a completion without text.")
        return choice.get("text") or "", ending

    def _ends_in_reasoning(self, text: str) -> bool:
        split = split_reply(text, markers=self.spec.reasoning_markers)
        return split.reasoning is not None and not split.answer

    async def _score_each_context(self, client: "AsyncOpenAI", request: Request) -> Reply:
        replies = [await self._score(client, part) for part in request.apart()]
        return Reply(
            options=[reply.options[0] for reply in replies],
            prompt_tokens=_sum_if_all_known([reply.prompt_tokens for reply in replies]),
            reply_tokens=_sum_if_all_known([reply.reply_tokens for reply in replies]),
            served_model=replies[0].served_model,
            system_fingerprint=replies[0].system_fingerprint,
        )

    async def _score(self, client: "AsyncOpenAI", request: Request) -> Reply:
        """Have the server echo the context with each continuation, and add up the log-probabilities."""
        context = self.prompt_of(request)
        verbatim = request.preamble.verbatim
        continuations = [text if verbatim else with_leading_space(context, text) for text in request.continuations]
        prompts = [context + text for text in continuations]
        if request.method == "loglikelihood":
            # The context is sent alone as well, since only the server knows where its tokens end.
            prompts.append(context.rstrip() if verbatim else context)
        body = {
            "model": self.spec.model,
            "prompt": prompts,
            "echo": True,
            "logprobs": 1,
            "max_tokens": 1,
            "temperature": 0,
        }
        completion = await self.post(client, _PATH, body)
        raise_reported_error(completion)
        note_usage(read_usage(completion))
        for choice in completion["choices"]:
            # An echo that was broken off lacks the generated token, and the option's last would be taken for it.
            read_ending(finish_reason_of(choice), self.options.finish_reasons)
        echoes = _read_echoes(completion, len(prompts))
        for prompt, echo in zip(prompts, echoes, strict=True):
            if is_too_few(len(echo["token_logprobs"]), prompt):
                raise UnscorableError(describe_cut(len(echo["token_logprobs"]), prompt))

        first_scored = 1 if request.method == "ppl" else max(_count_shared_tokens(echoes), 1)
        options = []
        for text, echo in zip(continuations, echoes[: len(continuations)], strict=True):
            # The last token is the one that the server had to generate.
            logprobs = echo["token_logprobs"][first_scored:-1]
            if not logprobs:
                raise ApiError(ErrorKind.REJECTED, f"The option {text!r} has no tokens.")
            logprob = sum(logprobs) / len(logprobs) if request.method == "ppl" else sum(logprobs)
            if math.isnan(logprob) or logprob == math.inf:
                raise UnscorableError(f"The server gave {logprob} as a log-probability, so no option can be chosen.")
            options.append(Option(text=text, logprob=logprob, tokens=len(logprobs)))
        return Reply(options=options, **_total_usage([completion]), **served_by(completion))


def _read_echoes(completion: Any, expected: int) -> list[Any]:
    """Return the tokens and log-probabilities of each prompt, in order."""
    choices = sorted(completion["choices"], key=lambda choice: choice["index"])
    echoes = [choice.get("logprobs") or {} for choice in choices]
    # Only an echoed prompt starts with a token that has no log-probability.
    all_echoed = all(echo.get("token_logprobs") and echo["token_logprobs"][0] is None for echo in echoes)
    if len(echoes) != expected or not all_echoed:
        raise ApiError(ErrorKind.FATAL, _NO_ECHO)
    return echoes


def _count_shared_tokens(echoes: list[Any]) -> int:
    """Count the tokens with which all the echoed prompts begin."""
    count = 0
    for tokens in zip(*(echo["tokens"][:-1] for echo in echoes), strict=False):
        if len(set(tokens)) > 1:
            break
        count += 1
    return count


def _total_usage(completions: list[Any]) -> dict[str, Any]:
    usages = [read_usage(completion) for completion in completions]
    return {field: _sum_if_all_known([usage[field] for usage in usages]) for field in usages[0]}


def _sum_if_all_known(counts: list[int | None]) -> int | None:
    if None in counts:
        return None
    return sum(filter(None, counts))
