"""A checkpoint's own files decide its tokens and the form of its conversations."""

import base64
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import transformers
from tokenizers import Tokenizer, pre_tokenizers

from airflow_compass.backends.local.options import LocalOptions
from airflow_compass.backends.local.parts import find_model_parts
from airflow_compass.backends.local.tokenizer import load_tokenizer
from airflow_compass.backends.local.tokenizer_identity import CLASS_RULES
from airflow_compass.digest import file_sha256
from airflow_compass.errors import InputError
from tests.support import tiny
from tests.support.checkpoints import edit_json, logprobs, plan
from tests.support.tool_templates import TOOLS

TEXT = "def f():\n    return  1 2 3, 1234 + cafe\u0301's football\n\n"


def tokenizer_of(model, **keys):
    planned = plan(model, **keys)
    parts = find_model_parts(planned.spec, file_sha256, None)
    return load_tokenizer(planned, parts, LocalOptions(**keys.get("options", {})), None)


def prompt_of(model, **keys):
    [reply] = tiny.answer(str(model), [tiny.request("sky", max_tokens=1)], **keys)
    return reply.prompt


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("llama", "GPT2Tokenizer"),
        ("llama", "GemmaTokenizerFast"),
        ("llama", "T5Tokenizer"),
        ("qwen2", "PreTrainedTokenizerFast"),
        ("qwen3", None),
    ],
)
def test_the_file_decides_the_tokens_whatever_the_class(tmp_path, kind, name):
    tiny.save_model(tmp_path, kind)
    own = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    own.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Digits(individual_digits=True), own.pre_tokenizer])
    own.save(str(tmp_path / "tokenizer.json"))
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class=name)
    tokenizer = tokenizer_of(tmp_path)
    assert tokenizer(TEXT).input_ids == own.encode(TEXT).ids
    assert tokenizer.decode(own.encode(TEXT).ids) == f"<s>{TEXT}"
    assert plan(tmp_path).ingredients["tokens_from"] == "tokenizer.json"


@pytest.mark.parametrize("name", ["TokenizersBackend", *CLASS_RULES])
def test_a_model_whose_class_agrees_with_its_file_keeps_its_fingerprint(tmp_path, name):
    tiny.save_model(tmp_path)
    getattr(transformers, name).from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert "tokens_from" not in plan(tmp_path).ingredients
    ours, theirs = tokenizer_of(tmp_path), transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert ours.backend_tokenizer.to_str() == theirs.backend_tokenizer.to_str()
    assert ours.eos_token_id == theirs.eos_token_id


def test_special_tokens_that_are_left_to_the_class_come_from_the_config(tmp_path):
    tiny.save_model(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    tokenizer = tokenizer_of(tmp_path)
    assert (tokenizer.bos_token, tokenizer.eos_token) == ("<s>", "</s>")


def test_an_argument_that_only_the_class_reads_still_acts(tmp_path):
    tiny.save_model(tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    tokenizer = tokenizer_of(tmp_path, options={"tokenizer_kwargs": {"add_prefix_space": True}})
    assert tokenizer("sky").input_ids == tokenizer_of(tmp_path)(" sky").input_ids


@pytest.mark.slow
def test_smollm2_splits_digits_as_its_file_says(smollm2):
    from huggingface_hub import hf_hub_download

    own = Tokenizer.from_file(hf_hub_download(smollm2, "tokenizer.json"))
    assert tokenizer_of(smollm2)(TEXT).input_ids == own.encode(TEXT).ids
    assert "tokens_from" in plan(smollm2).ingredients


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("chat_template.json", json.dumps({"chat_template": tiny.TEMPLATE})),
        ("additional_chat_templates/default.jinja", tiny.TEMPLATE),
        ("additional_chat_templates/chat.jinja", tiny.TEMPLATE),
    ],
    ids=["json", "default", "only"],
)
def test_a_template_is_found_wherever_it_is_kept(tmp_path, file, content):
    tiny.save_model(tmp_path)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(content)
    assert prompt_of(tmp_path) == "<s>user: sky</s>\nassistant:\n"
    fingerprint = plan(tmp_path).fingerprint
    (tmp_path / file).write_text(content.replace("assistant:", "bot:"))
    assert plan(tmp_path).fingerprint != fingerprint


def test_several_templates_without_a_default_are_refused(tmp_path):
    tiny.save_model(tmp_path, template={"rag": tiny.TEMPLATE, "tool_use": tiny.TEMPLATE})
    with pytest.raises(InputError, match="rag, tool_use, but no default"):
        plan(tmp_path)


@pytest.mark.parametrize(
    ("architecture", "advice"), [("DeepseekV32ForCausalLM", "the vllm backend"), ("InklingForCausalLM", "Serve it")]
)
def test_a_chat_model_whose_encoder_is_not_here_is_not_run_as_a_base_model(tmp_path, architecture, advice):
    folder = Path(tiny.save_model(tmp_path / "Model"))
    edit_json(folder / "config.json", architectures=[architecture])
    with pytest.raises(InputError, match=advice):
        plan(folder)
    assert plan(folder, chat=False).spec.chat is False
    assert plan(folder.rename(tmp_path / "Model-Exp-Base")).spec.chat is False


@pytest.fixture
def tekken_model(tmp_path):
    """Save a model whose only tokenizer is a tekken.json with single bytes and a few merges."""
    specials = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"]
    specials += ["[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]", "[IMG_END]"]
    specials += ["[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]", "[TOOL_CONTENT]"]
    pieces = [bytes([byte]) for byte in range(256)] + [b"sk", b"sky", b" sky"]
    size = len(specials) + len(pieces)
    tekken = {
        "config": {
            "pattern": r" ?\p{L}+|\p{N}|\s+|[^\s\p{L}\p{N}]+",
            "num_vocab_tokens": len(pieces),
            "default_vocab_size": size,
            "default_num_special_tokens": len(specials),
            "version": "v7",
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [{"rank": rank, "token_str": text, "is_control": True} for rank, text in enumerate(specials)],
    }
    folder = Path(tiny.save_model(tmp_path / "model", "mistral", vocab_size=size, bos_token_id=1, eos_token_id=2))
    for file in folder.glob("tokenizer*"):
        file.unlink()
    (folder / "tekken.json").write_text(json.dumps(tekken))
    return folder


def test_a_base_model_loads_from_tekken_json_alone(tekken_model):
    assert tokenizer_of(tekken_model, chat=False)("sky sky").input_ids == [1, 277, 278]
    assert len(logprobs(tekken_model, chat=False)) == 2


def test_tokenizer_json_and_its_template_come_before_tekken_json(tekken_model, tmp_path):
    folder = tiny.save_model(tmp_path / "both", "mistral", template=tiny.TEMPLATE)
    expected = logprobs(folder)
    shutil.copy(tekken_model / "tekken.json", folder)
    assert logprobs(folder) == expected


def test_mistrals_encoder_is_asked_for_if_it_is_missing(tekken_model, monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.local.chat_encoders.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install mistral-common.*chat: false"):
        plan(tekken_model)


def test_a_conversation_gets_the_tokens_of_mistrals_own_encoder(tekken_model):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "sky?"},
        {"role": "assistant", "content": "blue"},
        {"role": "user", "content": "the sky 12"},
    ]
    theirs = transformers.MistralCommonBackend.from_pretrained(tekken_model)
    ours = tokenizer_of(tekken_model)
    text = ours.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert ours(text, add_special_tokens=False).input_ids == theirs.apply_chat_template(messages)["input_ids"]
    assert prompt_of(tekken_model) == "<s>[INST]sky[/INST]"


def test_tools_get_the_tokens_of_mistrals_own_encoder(tekken_model):
    call = {"name": "weather", "arguments": {"zip": "15001"}}
    question = {"role": "user", "content": "sky?"}
    result = {"role": "tool", "tool_call_id": "a1b2c3d4e", "content": "blue"}
    history = [question, {"role": "assistant", "content": "", "tool_calls": [{"id": "a1b2c3d4e", **call}]}, result]
    request = replace(tiny.request("", max_tokens=1), question=history, tools=TOOLS)

    [reply] = tiny.answer(str(tekken_model), [request], {"max_length": 1024})

    expected = transformers.MistralCommonBackend.from_pretrained(tekken_model).apply_chat_template(
        [question, {"role": "assistant", "tool_calls": [{"id": "a1b2c3d4e", "function": call}]}, result],
        tools=[{"type": "function", "function": TOOLS[0]}],
    )
    assert plan(tekken_model).calls_tools
    assert tokenizer_of(tekken_model)(reply.prompt, add_special_tokens=False).input_ids == expected["input_ids"]
