"""What the likelihood benchmarks ask of a backend, against plain passes through a tiny model."""

import math

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import tiny


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("model"), template=tiny.TEMPLATE)


@pytest.fixture(scope="module")
def logprobs(folder):
    """The log-probability of each of a text's tokens after the first."""
    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)

    def logprobs_of(text):
        tokens = torch.tensor(tokenizer(text)["input_ids"])
        return model(tokens[None]).logits[0, :-1].log_softmax(-1).gather(1, tokens[1:, None])[:, 0].tolist()

    return logprobs_of


def run_quiz(project, folder, rows, model, **keys):
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "prompt": "{text}", **keys}
    return project.run(
        models=[{"name": "m", "backend": "transformers", "model": str(folder), **model}], datasets=[quiz]
    )


@pytest.mark.parametrize("fast", [True, False])
def test_each_option_may_have_its_own_context(project, folder, logprobs, fast):
    openings = ["The sky", "The football of the sea"]
    rows = [{"text": "_ is blue", "options": openings, "rest": "is blue", "answer": "A"}]
    run_quiz(
        project, folder, rows, {"chat": False, "options": {"fast": fast}}, method="loglikelihood", continuation="rest"
    )
    expected = [sum(logprobs(f"{opening} is blue")[len(logprobs(opening)) :]) for opening in openings]
    assert [option["logprob"] for option in project.samples()[0]["options"]] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("fast", [True, False])
def test_next_words_are_right_only_if_they_are_the_greedy_ones(project, folder, fast):
    questions = ["The sky is ", "The sea is ", "football ", "blue ", "What is "]
    replies = tiny.answer(folder, [tiny.request(question, max_tokens=1) for question in questions], chat=False)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    rows = []
    for question, reply in zip(questions, replies, strict=True):
        word = reply.text
        is_one_token = tokenizer(question + word)["input_ids"][:-1] == tokenizer(question)["input_ids"]
        if word.strip() and is_one_token and "\ufffd" not in word:
            rows += [{"text": question, "answer": word}, {"text": question, "answer": word + " football sky"}]
    run_quiz(
        project, folder, rows, {"chat": False, "options": {"fast": fast}}, method="loglikelihood", scorer="next_words"
    )
    assert [sample["status"] for sample in project.samples()] == ["correct", "wrong"] * max(len(rows) // 2, 1)


def test_perplexity_pools_tokens_and_uses_no_chat_template(project, folder, logprobs):
    texts = ["The sky is blue", "football"]
    row = run_quiz(project, folder, [{"text": text} for text in texts], {"chat": True}, scorer="perplexity").row()
    all_logprobs = [logprob for text in texts for logprob in logprobs(text)]
    assert row["score"] == pytest.approx(math.exp(-sum(all_logprobs) / len(all_logprobs)), rel=1e-4)
    assert row["higher_is_better"] is False
