"""Which file decides a model's tokens, and what that adds to its fingerprint. No tokenizer is loaded for it.

Earlier releases left the tokens to `AutoTokenizer`, and their replies may still be cached. A model keeps its
fingerprint only where that is known to give the same tokens as its file.
"""

from typing import Any

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import ModelParts

GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
# Only a tokenizer's class reads these arguments, so a user who gives one asks for that class.
_CLASS_ARGUMENTS = {"add_prefix_space", "legacy", "tokenizer_type", "src_lang", "tgt_lang", "do_lower_case"}

# For these model types `AutoTokenizer` takes this class, whichever the checkpoint names.
_IMPOSED_CLASSES = {
    **dict.fromkeys(["mistral", "mistral3", "ministral", "ministral3", "mixtral", "phi3"], "TokenizersBackend"),
    **dict.fromkeys(["qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text", "qwen4_exp"], "Qwen3_5Tokenizer"),
    "qwen2": "Qwen2Tokenizer",
    "hyperclovax_vision_v2": "GPT2Tokenizer",
}
_DEFAULT_CLASSES = {"gpt2": "GPT2Tokenizer"}

_NFC = {"type": "NFC"}
_BYTE_LEVEL = {"type": "ByteLevel", "use_regex": True}
_BYTE_FALLBACK = {"fuse_unk": True, "byte_fallback": True}
_PIECE_DECODERS = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
]
_QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?%s+|\p{N}| ?[^\s%s\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def _qwen_rules(pattern: str) -> dict[str, Any]:
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    pre_tokenizer = {"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel"}]}
    return {"normalizer": _NFC, "pre_tokenizer": pre_tokenizer, "decoder": "ByteLevel"}


CLASS_RULES: dict[str, dict[str, Any]] = {
    "GPT2Tokenizer": {"pre_tokenizer": _BYTE_LEVEL, "decoder": "ByteLevel"},
    "GPTNeoXTokenizer": {"normalizer": _NFC, "pre_tokenizer": _BYTE_LEVEL, "decoder": "ByteLevel"},
    "Qwen2Tokenizer": _qwen_rules(_QWEN_PATTERN % (r"\p{L}", r"\p{L}")),
    "Qwen3_5Tokenizer": _qwen_rules(_QWEN_PATTERN % (r"[\p{L}\p{M}]", r"\p{L}\p{M}")),
    "GemmaTokenizer": {
        "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        "pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"},
        "decoder": {"type": "Sequence", "decoders": _PIECE_DECODERS},
        "model": _BYTE_FALLBACK,
    },
    "LlamaTokenizer": {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        "decoder": {"type": "Sequence", "decoders": [*_PIECE_DECODERS, {"type": "Strip", "content": " ", "start": 1}]},
        "model": _BYTE_FALLBACK,
    },
}
"""The rules that the most common classes put in place of a file's, in the form that `_rules_of` returns."""


def tokenizer_file(parts: ModelParts, options: LocalOptions) -> str | None:
    """Return the file that describes the whole tokenizer, or None if that is left to the tokenizer's class."""
    has_own_code = options.trust_remote_code and "auto_map" in parts.tokenizer.read_json("tokenizer_config.json")
    if has_own_code or _CLASS_ARGUMENTS & options.tokenizer_kwargs.keys():
        return None
    return next((name for name in ("tokenizer.json", "tekken.json") if name in parts.tokenizer.files), None)


def declared_class(parts: ModelParts) -> str | None:
    """Return the tokenizer class that the checkpoint names."""
    for file_name in ("tokenizer_config.json", "config.json"):
        if name := parts.tokenizer.read_json(file_name).get("tokenizer_class"):
            return str(name).removesuffix("Fast")
    return None


def tokenizer_ingredients(parts: ModelParts, options: LocalOptions) -> dict[str, str]:
    """Return what the tokenizer adds to the fingerprint, besides the hashes of its files."""
    file_name = tokenizer_file(parts, options)
    if file_name is None or (file_name == "tokenizer.json" and _class_agrees_with_file(parts)):
        return {}
    return {"tokens_from": file_name}


def _class_agrees_with_file(parts: ModelParts) -> bool:
    model_type = parts.tokenizer.read_json("config.json").get("model_type", "")
    name = declared_class(parts)
    name = _IMPOSED_CLASSES.get(model_type, name) if name else _DEFAULT_CLASSES.get(model_type)
    if name in GENERIC_CLASSES:
        return True
    if name not in CLASS_RULES:
        return False
    settings = parts.tokenizer.read_json("tokenizer_config.json")
    if name == "LlamaTokenizer":
        has_default_settings = not settings.get("legacy") and settings.get("add_prefix_space") is not False
    else:
        has_default_settings = not settings.get("add_prefix_space")
    return has_default_settings and _rules_of(parts.tokenizer.read_json("tokenizer.json")) == CLASS_RULES[name]


def _rules_of(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """Return what a tokenizer.json says besides its vocabulary and its added tokens."""
    model = tokenizer.get("model", {})
    model_rules = {key: value for key, value in model.items() if key not in ("vocab", "merges", "type", "unk_token")}
    if "merges" not in model:
        model_rules["type"] = "not BPE"
    decoder = tokenizer.get("decoder") or {}
    rules = {
        "normalizer": tokenizer.get("normalizer"),
        "pre_tokenizer": tokenizer.get("pre_tokenizer"),
        # That decoder reads none of its settings.
        "decoder": "ByteLevel" if decoder.get("type") == "ByteLevel" else decoder,
        "model": model_rules,
    }
    return dict(_without_unset(rules))


def _without_unset(value: Any) -> Any:
    """Drop the settings that are off or concern only offsets, since versions of the format differ in writing them."""
    if isinstance(value, list):
        return [_without_unset(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "ByteLevel":
        value = {"use_regex": True} | value
    settings = {key: _without_unset(item) for key, item in value.items() if key != "trim_offsets"}
    return {key: item for key, item in settings.items() if item}
