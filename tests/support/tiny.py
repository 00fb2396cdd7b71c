"""Tiny random models with a real tokenizer, and transformers' own answers to compare with."""

import functools
import itertools
import os
import random

import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from airflow_compass.backends import open_backend
from airflow_compass.records import Access, Decoding, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec

# Where the backend runs the models. The reference always runs on the CPU.
DEVICE = os.environ.get("COMPASS_TEST_DEVICE", "cpu")
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:\n{% endif %}"
)
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.25,
}
WORDS = ["sky", "blue", "what", "is", "the", "colour", "seven", "of", "1", "2"]
_CORPUS = ["Question: What is the colour of the sky? Answer: A B C D blue, football and foot 1 2 3\n\n"] * 5


@functools.cache
def _trained_bpe_as_json():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    bpe.train_from_iterator(_CORPUS, trainer)
    return bpe.to_str()


def tokenizer(frame="<s> $A", template=None):
    """Return a byte-level BPE tokenizer whose BOS is 0 and EOS is 1. `frame` shows what it adds around a text, $A."""
    bpe = Tokenizer.from_str(_trained_bpe_as_json())
    bpe.post_processor = processors.TemplateProcessing(single=frame, special_tokens=[("<s>", 0), ("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=bpe, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_model(folder, kind="llama", seed=0, template=None, sizes=SIZES, **settings):
    """Save a random model with its tokenizer, and return its path. `kind` is a model type of transformers."""
    model_tokenizer = tokenizer(template=template)
    vocabulary = {"vocab_size": len(model_tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **{**sizes, **vocabulary, **settings})
    torch.manual_seed(seed)
    _auto_class(config).from_config(config).save_pretrained(folder)
    model_tokenizer.save_pretrained(folder)
    return str(folder)


def _auto_class(config):
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def request(question, *, examples=(), continuations=(), method=None, repeat=0, **decoding):
    """Return a request for the likelihoods of `continuations` or, without any, for a generated reply."""
    example_turns = [
        [{"role": "user", "content": example_question}, {"role": "assistant", "content": example_answer}]
        for example_question, example_answer in examples
    ]
    if method is None:
        method = "loglikelihood" if continuations else "gen"
    return Request(
        name=SampleName("quiz", None, 0, repeat),
        preamble=Preamble(examples=example_turns),
        question=[{"role": "user", "content": question}],
        method=method,
        continuations=list(continuations),
        decoding=Decoding(**{"max_tokens": 12, **decoding}),
    )


def mixed_requests(questions_per_group=4):
    """Return requests of every method and many lengths, in three groups: two with examples and one without."""
    rng = random.Random(0)

    def text(max_words):
        return " ".join(rng.choices(WORDS, k=rng.randint(1, max_words)))

    requests = []
    for examples in ([(text(20), "A"), (text(20), "B")], [(text(40), "C")], []):
        for _ in range(questions_per_group):
            question = f"Question: {text(15)}\nAnswer:"
            requests += [
                request(question, examples=examples, continuations="ABCD"),
                request(question, examples=examples, continuations=["sky", "sky blue", text(6)]),
                request(question, examples=examples, continuations=["A", text(4)], method="ppl"),
                request(question, examples=examples),
            ]
    return requests


def answer(model, requests, options=None, backend="transformers", **model_keys):
    """Load the model on a backend, and return its replies in the order of the requests."""
    default_options = {"device": DEVICE} if backend == "transformers" else {}
    spec = ModelSpec(name="m", backend=backend, model=model, options=default_options | (options or {}), **model_keys)
    opened = open_backend(spec, Access())
    answers = list(opened.answer(opened.resolve(), requests))
    opened.close()
    assert len(answers) == len(requests)
    replies = dict(answers)
    return [replies[request] for request in requests]


def assert_same_replies(replies, expected_replies):
    for reply, expected in zip(replies, expected_replies, strict=True):
        assert reply.text == expected.text
        expected_logprobs = [option.logprob for option in expected.options]
        assert [option.logprob for option in reply.options] == pytest.approx(expected_logprobs, abs=1e-3)


def assert_equal_to_transformers(reference, requests, replies):
    for request, reply in zip(requests, replies, strict=True):
        assert reply.error is None
        if request.method == "gen":
            assert reply.text == reference.greedy(reply.prompt, request.decoding.max_tokens)
        for option in reply.options:
            if request.method == "loglikelihood":
                assert option.logprob == pytest.approx(reference.loglikelihood(reply.prompt, option.text), abs=1e-3)
            elif not reference.model.config.is_encoder_decoder:
                assert option.logprob == pytest.approx(reference.mean_logprob(reply.prompt + option.text), abs=1e-3)


class Reference:
    """Computes each answer in the most direct way: one unbatched call of transformers, with none of our code.

    `templated` says that the prompts come from a chat template, and so already have their special tokens.
    """

    def __init__(self, name, *, templated=False):
        # For some model types, AutoTokenizer would split text by other rules than the checkpoint's own.
        self.tokenizer = transformers.TokenizersBackend.from_pretrained(name)
        auto_class = _auto_class(transformers.AutoConfig.from_pretrained(name))
        self.model = auto_class.from_pretrained(name, dtype=torch.float32).eval()
        self._templated = templated

    def tokens(self, text):
        """Return the token ids as a tensor of shape [1, tokens]."""
        return self.tokenizer(text, add_special_tokens=not self._templated, return_tensors="pt").input_ids

    @torch.inference_mode()
    def loglikelihood(self, prompt, continuation):
        if self.model.config.is_encoder_decoder:
            labels = self.tokenizer(continuation, add_special_tokens=False, return_tensors="pt").input_ids
            return -self.model(input_ids=self.tokens(prompt), labels=labels).loss.item() * labels.shape[1]
        tokens = self.tokens(prompt + continuation)[0]
        start = self.tokens(prompt).shape[1]
        logprobs = self.model(tokens[None]).logits[0].log_softmax(-1)
        return sum(logprobs[position - 1, tokens[position]].item() for position in range(start, len(tokens)))

    @torch.inference_mode()
    def mean_logprob(self, text):
        return -self.model(self.tokens(text), labels=self.tokens(text)).loss.item()

    def greedy(self, prompt, max_tokens):
        tokens = self.tokens(prompt)
        output = self.model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=max_tokens, do_sample=False
        )
        start = 0 if self.model.config.is_encoder_decoder else tokens.shape[1]
        # A reply is cut where the model starts another text.
        reply = itertools.takewhile(lambda token: token != self.tokenizer.bos_token_id, output[0, start:].tolist())
        return self.tokenizer.decode(list(reply), skip_special_tokens=True)
