"""A served model that thinks at length before it answers. A word counts as a token."""

import re

from tests.support.servers import Response, error

STYLES = (
    "field",
    "tags",
    "closing tag",
    "channels without tokens",
    "granite",
    "field once closed",
    "other tags",
    "hidden",
    "counted in the total",
    "hidden and uncounted",
)
"""How a server shows the reasoning: apart, with or without its markers, or not at all."""


def question_of(call):
    return call.body["messages"][-1]["content"]


def limit_of(call):
    return call.body.get("max_tokens") or call.body["max_completion_tokens"]


def solve_sum(question):
    first, second = map(int, re.findall(r"(\d+) \+ (\d+)", question)[-1])
    return f"The answer is {first + second}."


def number_in(question):
    return int(re.search(r"(\d+) \+", question)[1])


def long_answer(question):
    return " ".join(f"word{number}" for number in range(600)) + " " + solve_sum(question)


def thinker(style="field", thoughts=3000, answer=solve_sum, window=None, refusal=None):
    """Return a `respond` for a scripted server.

    `thoughts` is a number of tokens, or a function of the question. Halfway, the reasoning holds a wrong answer.
    A request that does not fit `window` is refused with the message `refusal`, or without one is cut to fit.
    """

    def respond(call):
        question, limit = question_of(call), limit_of(call)
        prompt_tokens = sum(len(str(message["content"])) for message in call.body["messages"]) // 4 + 1
        if window and prompt_tokens + limit > window:
            if refusal:
                return error(400, refusal.format(window=window, prompt=prompt_tokens, limit=limit))
            limit = window - prompt_tokens
        count = thoughts(question) if callable(thoughts) else thoughts
        thinking = [f"step{number}" for number in range(count)]
        if count > 20:
            thinking[10:14] = ["The", "answer", "is", "\\boxed{-1}.\n\n"]
        answering = answer(question).split(" ")
        is_cut_off = count + len(answering) > limit
        reasoning, text = " ".join(thinking[:limit]), " ".join(answering[: max(limit - count, 0)])
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": min(count + len(answering), limit)}

        message = {"role": "assistant", "content": text}
        closing = "</think>\n\n" if count < limit else ""
        if count and style == "field":
            # As vLLM's parsers do, it leaves the blank line that followed the closing tag.
            message |= {"reasoning_content": reasoning, "content": f"\n\n{text}" if text else None}
        elif count and style == "tags":
            message["content"] = f"<think>{reasoning}{closing}{text}"
        elif count and style == "closing tag":
            message["content"] = f"{reasoning}{closing}{text}"
        elif count and style == "channels without tokens":
            message["content"] = f"analysis{reasoning}{'assistantfinal' if closing else ''}{text}"
        elif count and style == "granite":
            ending = f"\nHere is my response:\n{text}" if closing else ""
            message["content"] = f"Here is my thought process:\n{reasoning}{ending}"
        elif count and style == "field once closed":
            message |= {"reasoning_content": reasoning} if closing else {"content": reasoning}
        elif count and style == "other tags":
            message["content"] = f"<thought>{reasoning}{'</thought>' if closing else ''}{text}"
        elif count and style == "counted in the total":
            usage["total_tokens"] = prompt_tokens + usage["completion_tokens"]
            usage["completion_tokens"] -= min(count, limit)
        elif count and style == "hidden":
            usage["completion_tokens_details"] = {"reasoning_tokens": min(count, limit)}
        choice = {"index": 0, "message": message, "finish_reason": "length" if is_cut_off else "stop"}
        return Response({"choices": [choice], "usage": usage})

    return respond
