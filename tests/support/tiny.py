"""Tiny random models with a real tokenizer, and transformers' own answers to compare with."""

import functools

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from airflow_compass.backends import open_backend
from airflow_compass.records import Access, Decoding, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec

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
_CORPUS = ["Question: What is the colour of the sky? Answer: A B C D blue, football and foot 1 2 3\n\n"] * 5


@functools.cache
def _trained():
    core = Tokenizer(models.BPE())
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False)
    core.train_from_iterator(_CORPUS, trainer)
    return core.to_str()


def tokenizer(frame="<s> $A", template=None):
    core = Tokenizer.from_str(_trained())
    core.post_processor = processors.TemplateProcessing(single=frame, special_tokens=[("<s>", 0), ("</s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def save_model(folder, kind="llama", seed=0, frame="<s> $A", template=None, sizes=SIZES, **settings):
    words = tokenizer(frame, template)
    tokens = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    config = transformers.AutoConfig.for_model(kind, **{**sizes, **tokens, **settings})
    torch.manual_seed(seed)
    _auto_class(config).from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def _auto_class(config):
    return transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM


def request(question, *, examples=(), continuations=(), method=None, repeat=0, **decoding):
    turns = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in examples]
    return Request(
        SampleName("quiz", None, 0, repeat),
        Preamble(examples=turns),
        [{"role": "user", "content": question}],
        method or ("loglikelihood" if continuations else "gen"),
        list(continuations),
        Decoding(**{"max_tokens": 12, **decoding}),
    )


def answer(model, requests, options=None, backend="transformers", **keys):
    """The backend's replies, in the requests' order."""
    on_cpu = {"device": "cpu"} if backend == "transformers" else {}
    spec = ModelSpec(name="m", backend=backend, model=model, options=on_cpu | (options or {}), **keys)
    backend = open_backend(spec, Access())
    replies = list(backend.answer(backend.resolve(), requests))
    backend.close()
    assert len(replies) == len(requests)
    return [dict(replies)[asked] for asked in requests]


class Reference:
    """One plain, unbatched pass through transformers for each answer."""

    def __init__(self, name, *, templated=False):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        kind = _auto_class(transformers.AutoConfig.from_pretrained(name))
        self.model = kind.from_pretrained(name, dtype=torch.float32).eval()
        self._templated = templated

    def tokens(self, text):
        return self.tokenizer(text, add_special_tokens=not self._templated, return_tensors="pt").input_ids

    @torch.inference_mode()
    def loglikelihood(self, prompt, continuation):
        if self.model.config.is_encoder_decoder:
            labels = self.tokenizer(continuation, add_special_tokens=False, return_tensors="pt").input_ids
            return -self.model(input_ids=self.tokens(prompt), labels=labels).loss.item() * labels.shape[1]
        whole, start = self.tokens(prompt + continuation)[0], self.tokens(prompt).shape[1]
        logprobs = self.model(whole[None]).logits[0].log_softmax(-1)
        return sum(logprobs[position - 1, whole[position]].item() for position in range(start, len(whole)))

    @torch.inference_mode()
    def mean_logprob(self, text):
        return -self.model(self.tokens(text), labels=self.tokens(text)).loss.item()

    def greedy(self, prompt, max_tokens):
        tokens = self.tokens(prompt)
        output = self.model.generate(
            tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=max_tokens, do_sample=False
        )
        start = 0 if self.model.config.is_encoder_decoder else tokens.shape[1]
        return self.tokenizer.decode(output[0, start:], skip_special_tokens=True)
