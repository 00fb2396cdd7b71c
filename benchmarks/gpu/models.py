"""Random models, and random prompts in the shape of MMLU and GSM8K, for which nothing has to be downloaded."""

import random
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from airflow_compass.backends.local.codec import TokenCodec
from airflow_compass.records import Decoding, PlannedModel, Preamble, Request, SampleName
from airflow_compass.spec import ModelSpec
from benchmarks.random_models import build_model


def _sizes(
    width: int, mlp_width: int, layers: int, heads: int, kv_heads: int, head_dim: int, vocabulary: int
) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "intermediate_size": mlp_width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "vocab_size": vocabulary,
    }


# Of the size of Llama 3.1 8B, Gemma 3 4B, OLMoE 7B and Qwen3.5 4B.
REAL_SIZES = {
    "dense": {"model_type": "llama", **_sizes(4096, 14336, 32, 32, 8, 128, 128_256)},
    "sliding": {"model_type": "gemma3_text", "sliding_window": 1024, **_sizes(2560, 10240, 34, 8, 4, 256, 262_208)},
    "experts": {
        "model_type": "olmoe",
        "num_experts": 64,
        "num_experts_per_tok": 8,
        **_sizes(2048, 1024, 16, 16, 16, 128, 50_304),
    },
    "hybrid": {
        "model_type": "qwen3_5_text",
        "tie_word_embeddings": True,
        **_sizes(2560, 9216, 32, 16, 4, 256, 248_320),
    },
}
# Llama 3.2 1B, which is quicker to write to a disk.
_SMALL_SIZE = {"model_type": "llama", "tie_word_embeddings": True, **_sizes(2048, 8192, 16, 32, 8, 64, 128_256)}
_TINY = {"initializer_range": 0.25, **_sizes(64, 64, 2, 2, 2, 32, 1024)}
_TINY_BY_KIND: dict[str, dict[str, Any]] = {
    "dense": {},
    "sliding": {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]},
    "experts": {"num_experts": 4, "num_experts_per_tok": 2},
    "hybrid": {
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), 16),
    },
}
_COMMON = {"bos_token_id": None, "eos_token_id": 1, "pad_token_id": 1, "max_position_embeddings": 8192}
_SPECIAL_TOKENS = ("<unk>", "</s>")
_WORDS_IN_PROMPTS = 1000
_EXAMPLES = 5


def model_settings(kind: str, device: str) -> dict[str, Any]:
    return REAL_SIZES[kind] | _COMMON | ({} if device == "cuda" else _TINY | _TINY_BY_KIND[kind])


def small_model_settings(device: str) -> dict[str, Any]:
    return _SMALL_SIZE | _COMMON | ({} if device == "cuda" else _TINY)


def save_model(device: str, folder: Path) -> Any:
    """Write a small dense model with its tokenizer, and return it."""
    settings = small_model_settings(device)
    model = build_model(settings, "bfloat16", device)
    model.save_pretrained(folder)
    word_tokenizer(settings["vocab_size"]).save_pretrained(folder)
    return model


def describe(model: Any) -> str:
    dtype = str(model.dtype).removeprefix("torch.")
    return f"{model.config.model_type} with {model.num_parameters() / 1e6:,.1f} million random weights in {dtype}"


def word_tokenizer(size: int) -> Any:
    """Return a tokenizer with a word for each token, so that equal texts are equal tokens."""
    words = [*_SPECIAL_TOKENS, *(f"w{token}" for token in range(len(_SPECIAL_TOKENS), size))]
    tokenizer = Tokenizer(models.WordLevel({word: token for token, word in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<unk>", eos_token="</s>", pad_token="</s>")


def codec_for(settings: dict[str, Any]) -> TokenCodec:
    spec = ModelSpec(name="model", backend="transformers", model="random", chat=False)
    planned = PlannedModel(spec=spec, ingredients={}, source="random", window=settings["max_position_embeddings"])
    return TokenCodec(word_tokenizer(settings["vocab_size"]), planned, {})


def random_text(rng: random.Random, length: int) -> str:
    return " ".join(f"w{rng.randrange(len(_SPECIAL_TOKENS), _WORDS_IN_PROMPTS)}" for _ in range(length))


class Questions:
    """Makes few-shot requests. The examples are longer than the model's window, if it has one."""

    def __init__(self, settings: dict[str, Any], device: str) -> None:
        self._rng = random.Random(0)
        usual_tokens = 500 if device == "cuda" else 30
        self._example_tokens = max(usual_tokens, settings.get("sliding_window", 0)) // _EXAMPLES
        self._question_tokens = usual_tokens // _EXAMPLES

    def choices(self, count: int, option_tokens: int = 1) -> list[Request]:
        """Return one subject's questions, for the likelihoods of four options."""
        preamble = self._preamble()
        requests = []
        for _ in range(count):
            options = [f" {random_text(self._rng, option_tokens)}" for _ in range(4)]
            requests.append(self._request(preamble, method="loglikelihood", continuations=options))
        return requests

    def problems(self, count: int, decoding: Decoding) -> list[Request]:
        preamble = self._preamble()
        return [self._request(preamble, decoding=decoding) for _ in range(count)]

    def _preamble(self) -> Preamble:
        examples = [
            [
                {"role": "user", "content": random_text(self._rng, self._example_tokens)},
                {"role": "assistant", "content": random_text(self._rng, 1)},
            ]
            for _ in range(_EXAMPLES)
        ]
        return Preamble(examples=examples)

    def _request(self, preamble: Preamble, **fields: Any) -> Request:
        length = self._rng.randint(self._question_tokens // 2, self._question_tokens * 3 // 2)
        question = [{"role": "user", "content": random_text(self._rng, length)}]
        return Request(name=SampleName("random", None, 0, 0), preamble=preamble, question=question, **fields)
