"""Base models behind the Completions route, and the three OpenAI routes at a real server."""

import subprocess
import sys
import urllib.request

import pytest
import torch

from scripts.local_airflow import free_port
from tests.support import tiny
from tests.support.project import wait_until
from tests.support.servers import Response

QUIZ = "question,A,B,answer\nThe sky is,blue,football and foot,A\nWhat is the colour,sky,1 2 3,B\n"


def echoing_responder(reference):
    """Answer as vLLM does: the prompt's tokens, the first without a log-probability, and then a generated one."""

    def echo(prompt):
        tokens = reference.tokens(prompt)
        with torch.inference_mode():
            logprobs = reference.model(tokens).logits[0].log_softmax(-1)
        token_ids = [*tokens[0].tolist(), int(logprobs[-1].argmax())]
        token_logprobs = [float(row[token]) for row, token in zip(logprobs, token_ids[1:], strict=True)]
        return {
            "tokens": reference.tokenizer.convert_ids_to_tokens(token_ids),
            "token_logprobs": [None, *token_logprobs],
        }

    def respond(call):
        choices = [
            {"index": index, "text": prompt, "logprobs": echo(prompt), "finish_reason": "length"}
            for index, prompt in enumerate(call.body["prompt"])
        ]
        # A server may send its choices in any order.
        return Response({"choices": choices[::-1]})

    return respond


def text_completion(text, finish_reason="stop"):
    return Response({"choices": [{"index": 0, "text": text, "finish_reason": finish_reason}]})


@pytest.mark.parametrize("method", ["loglikelihood", "ppl"])
def test_echoed_likelihoods_equal_the_local_backends(project, scripted, method):
    folder = tiny.save_model(project.folder / "model")
    models = [
        scripted(echoing_responder(tiny.Reference(folder))).model(chat=False),
        {"name": "local", "backend": "transformers", "model": folder},
    ]
    quiz = {"name": "quiz", "path": project.write("quiz.csv", QUIZ).name, "prompt": "{question}", "method": method}
    assert project.run(models=models, datasets=[quiz]).status == 0
    for served, local in zip(project.samples("--model", "api"), project.samples("--model", "local"), strict=True):
        assert served["options"] == [
            option | {"logprob": pytest.approx(option["logprob"], abs=1e-3)} for option in local["options"]
        ]


def test_a_server_that_ignores_echo_fails_after_one_request(project, scripted):
    server = scripted(lambda call: text_completion("x", "length"))
    quiz = {"name": "quiz", "path": project.write("quiz.csv", QUIZ).name, "method": "loglikelihood"}
    assert "Use method: gen" in project.run(models=[server.model(chat=False, concurrency=1)], datasets=[quiz]).err
    assert len(server.calls) == 1


@pytest.mark.parametrize(("text", "calls"), [(" 4\nQ: 7", 1), ("<think>Q: hmm</think>4\nQ: 7", 2)])
def test_the_server_stops_a_base_model_but_not_its_reasoning(project, scripted, text, calls):
    def respond_up_to_a_stop(call):
        if "Q:" in call.body.get("stop", ()):
            return text_completion(text.partition("Q:")[0])
        return text_completion(text)

    server = scripted(respond_up_to_a_stop)
    model = server.model(chat=False, generation={"stop": ["Q:", *"vwxyz"]})
    assert project.run(models=[model], datasets=[project.sums(1)]).row()["score"] == 100
    assert len(server.calls) == calls
    assert len(server.calls[0].body["stop"]) == 4


@pytest.mark.parametrize(("text", "finish_reason"), [(None, "stop"), ("4", "abort")])
def test_a_missing_or_aborted_text_is_a_failure_and_no_empty_reply(project, scripted, text, finish_reason):
    model = scripted(lambda call: text_completion(text, finish_reason)).model(chat=False, retries=0)
    row = project.run(models=[model], datasets=[project.sums(1)]).row()
    assert (row["score"], row["failed"]) == (None, 1)


@pytest.mark.slow
def test_a_real_server_gives_the_local_backends_text(project, smollm2):
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", smollm2, "--host", "127.0.0.1"]

    def is_up():
        assert server.poll() is None
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status
        except OSError:
            return False

    served = {"backend": "openai", "base_url": f"http://127.0.0.1:{port}/v1", "concurrency": 1}
    models = [
        {"name": "local", "backend": "transformers"},
        {"name": "chat", **served},
        {"name": "streamed", **served, "options": {"stream": True}},
        {"name": "responses", **served, "backend": "openai_responses"},
        {"name": "local_base", "backend": "transformers", "chat": False},
        {"name": "completions", **served, "chat": False},
    ]
    sums = project.sums(2, prompt="{question} Let me think:", generation={"max_tokens": 16})
    tool = {"name": "clock", "description": "Return the time of day at the place where the user is, to the minute."}
    row = {"question": "What time is it?", "tools": [tool, tool | {"name": "watch"}], "answer": [{"name": "clock"}]}
    calls = {"name": "calls", "path": project.jsonl("calls.jsonl", [row]).name, "scorer": "tool_call"}
    calls["generation"] = {"max_tokens": 4}
    with subprocess.Popen([*command, "--port", str(port), "--device", "cpu", "--dtype", "float32"]) as server:
        try:
            wait_until(is_up, seconds=300, pause=0.5)
            result = project.run(models=[model | {"model": smollm2} for model in models], datasets=[sums])
            # This model's chat template has no place for tools.
            with_tools = project.run(
                work_dir=str(project.folder / "tools"), models=[models[1] | {"model": smollm2}], datasets=[calls]
            )
        finally:
            server.kill()
    assert result.status == 0, result.err
    assert "The server drops the tools" in with_tools.err
    texts = {}
    for model in models:
        texts[model["name"]] = [sample["response"].strip() for sample in project.samples("--model", model["name"])]
    assert texts["chat"] == texts["streamed"] == texts["responses"] == texts["local"]
    assert texts["completions"] == texts["local_base"]
    assert all(texts["chat"] + texts["completions"])
