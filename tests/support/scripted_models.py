"""Tiny Llama checkpoints whose weights make them give one fixed reply, in the format of a family of models.

The families' special tokens are the real ones. The chat templates are our own, and much shorter than the vendors'.
"""

import math
from dataclasses import dataclass

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

_HEAD_SIZE = 64
# With a huge base, rotary embeddings leave this dimension of a head as it is at every position.
_ROPE_BASE = 1e12
_UNROTATED = _HEAD_SIZE // 2 - 1


def save_scripted_model(folder, *, reply, special_tokens, template, eos, **tokenizer_settings):
    """Save a model that greedily says `reply` and then `eos` after any prompt, and return its path.

    Args:
        reply: Its tokens: each is one of `special_tokens`, or any text. A special token can come again only after a
            text, which may be empty.
        template: The chat template, or None for a base model.
        eos: The only token that the generation config and the tokenizer name as the end.
        tokenizer_settings: Such as `bos_token` or `response_template`.
    """
    special_tokens = list(dict.fromkeys([eos, *special_tokens]))
    tokenizer, script = _make_tokenizer([*reply, eos], special_tokens)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=eos, chat_template=template, **tokenizer_settings
    )
    _make_model(script, len(special_tokens), len(tokenizer)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def _make_tokenizer(pieces, special_tokens):
    """Return a tokenizer of bytes, and the pieces' ids. Each text among them is a token that no prompt can hold."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    vocabulary = {token: index for index, token in enumerate([*special_tokens, *sorted(to_bytes.alphabet())])}
    script = []
    for position, piece in enumerate(pieces):
        token = piece
        if piece not in special_tokens:
            token = "".join(part for part, _ in to_bytes.pre_tokenize_str(piece)) + f"⟦{position}⟧"
        script.append(vocabulary.setdefault(token, len(vocabulary)))
    tokenizer = Tokenizer(models.BPE(vocabulary, merges=[]))
    tokenizer.pre_tokenizer = to_bytes
    tokenizer.decoder = decoders.Sequence([decoders.Replace(Regex(r"⟦\d+⟧"), ""), decoders.ByteLevel()])
    tokenizer.add_special_tokens(special_tokens)
    return tokenizer, script


@torch.no_grad()
def _make_model(script, special_count, vocabulary_size):
    """Return a model of one layer. Attention finds the script's latest text, and the MLP looks up what comes next.

    The hidden state is a constant and three one-hot parts: the current token, the latest text and the next token.
    """
    slots = {token: slot for slot, token in enumerate(dict.fromkeys(script), 1)}
    width = len(slots) + 1
    constant, current, latest, following = 0, 1, 1 + width, 1 + 2 * width
    hidden_size = _HEAD_SIZE * math.ceil((1 + 3 * width) / _HEAD_SIZE)
    config = transformers.LlamaConfig(
        vocab_size=vocabulary_size,
        hidden_size=hidden_size,
        intermediate_size=_HEAD_SIZE * math.ceil(len(script) / _HEAD_SIZE),
        num_hidden_layers=1,
        num_attention_heads=hidden_size // _HEAD_SIZE,
        max_position_embeddings=4096,
        rope_parameters={"rope_type": "default", "rope_theta": _ROPE_BASE},
        rms_norm_eps=1e-9,
        bos_token_id=None,
        eos_token_id=script[-1],
        tie_word_embeddings=False,
    )
    model = transformers.LlamaForCausalLM(config)
    for name, weight in model.named_parameters():
        weight.fill_(hidden_size**-0.5 if "norm" in name else 0)
    embeddings, layer = model.model.embed_tokens.weight, model.model.layers[0]
    attention, mlp = layer.self_attn, layer.mlp

    embeddings[:, constant] = 1
    for token in range(vocabulary_size):
        embeddings[token, current + slots.get(token, 0)] = 1

    attention.q_proj.weight[_UNROTATED::_HEAD_SIZE, constant] = 16
    attention.v_proj.weight[0, current] = 1
    for token, slot in slots.items():
        is_text = token >= special_count
        attention.k_proj.weight[_UNROTATED::_HEAD_SIZE, current + slot] = 32 * slot if is_text else 0
        attention.v_proj.weight[slot if is_text else 0, current + slot] = 1
    attention.o_proj.weight[latest:following, :width] = torch.eye(width)

    text_slot, special, seen = 0, None, set()
    for neuron, token in enumerate(script):
        if (text_slot, special) in seen:
            raise ValueError("A special token comes twice with no text in between.")
        seen.add((text_slot, special))
        # What follows a text is the default, and what follows a special token outweighs it.
        mlp.gate_proj.weight[neuron, latest + text_slot] = 16
        mlp.up_proj.weight[neuron, constant if special is None else current + slots[special]] = 1
        mlp.down_proj.weight[following + slots[token], neuron] = 1 if special is None else 4
        model.lm_head.weight[token, following + slots[token]] = 32
        text_slot, special = (slots[token], None) if token >= special_count else (text_slot, token)
    return model


def chat_template(turn_start, turn_end, generation_prompt):
    """Return a template that puts each message between two texts. ROLE in the first stands for the message's role."""
    opening = turn_start.replace("ROLE", "{{ message.role }}")
    return (
        f"{{% for message in messages %}}{opening}{{{{ message.content }}}}{turn_end}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{generation_prompt}{{% endif %}}"
    )


@dataclass(frozen=True)
class Family:
    """The arguments of `save_scripted_model` for one format, and the parts of the reply."""

    arguments: dict
    reasoning: str = "Not Cusco.\n\nIt is not \\boxed{4}."
    answer: str = "Lima"

    def save(self, folder, **changes):
        return save_scripted_model(folder, **(self.arguments | changes))


THOUGHT = ["Not Cusco.", "\n\n", "It is not \\boxed{4}."]
CHATML_TOKENS = ["<|im_start|>", "<|im_end|>"]


def chatml(reasoning_start=""):
    return chat_template("<|im_start|>ROLE\n", "<|im_end|>\n", f"<|im_start|>assistant\n{reasoning_start}")


def _family(reply, special_tokens, template, eos):
    return Family({"reply": reply, "special_tokens": special_tokens, "template": template, "eos": eos})


def _between(start, end, *, special=True):
    """Return a family that reasons between two markers, with turns in ChatML."""
    special_tokens = [*CHATML_TOKENS, start, end] if special else CHATML_TOKENS
    return _family([start, *THOUGHT, end, "\n\n", "Lima"], special_tokens, chatml(), "<|im_end|>")


FAMILIES = {
    "think": _between("<think>", "</think>", special=False),
    "think-opened-by-template": _family(
        [*THOUGHT, "</think>", "\n\n", "Lima"],
        [*CHATML_TOKENS, "<think>", "</think>"],
        chatml("<think>\n"),
        "<|im_end|>",
    ),
    "gpt-oss": _family(
        [
            *["<|channel|>", "analysis", "<|message|>", *THOUGHT, "<|end|>"],
            *["<|start|>", "assistant", "<|channel|>", "final", "<|message|>", "Lima"],
        ],
        ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|constrain|>", "<|call|>"],
        chat_template("<|start|>ROLE<|message|>", "<|end|>", "<|start|>assistant"),
        "<|return|>",
    ),
    "gemma-4": _family(
        ["<|channel>", "thought", "\n", *THOUGHT, "<channel|>", "Lima"],
        ["<|turn>", "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"],
        chat_template("<|turn>ROLE\n", "<turn|>\n", "<|turn>model\n"),
        "<turn|>",
    ),
    "seed-oss": _family(
        [
            *["<seed:think>", *THOUGHT, "<seed:cot_budget_reflect>", "", "</seed:cot_budget_reflect>"],
            *["</seed:think>", "Lima"],
        ],
        ["<seed:bos>", "<seed:think>", "</seed:think>", "<seed:cot_budget_reflect>", "</seed:cot_budget_reflect>"],
        chat_template("<seed:bos>ROLE\n", "<seed:eos>", "<seed:bos>assistant\n"),
        "<seed:eos>",
    ),
    "kimi-vl": _between("◁think▷", "◁/think▷", special=False),
    "kimi-k3": _family(
        [
            *[*THOUGHT, "<|close|>", "think", "<|sep|>", "<|open|>", "response", "<|sep|>", "Lima"],
            *["<|close|>", "response", "<|sep|>", "", "<|close|>", "message", "<|sep|>"],
        ],
        ["<|open|>", "<|close|>", "<|sep|>"],
        chat_template(
            '<|open|>message role="ROLE"<|sep|>',
            "<|close|>message<|sep|><|end_of_msg|>",
            '<|open|>message role="assistant"<|sep|><|open|>think<|sep|>',
        ),
        "<|end_of_msg|>",
    ),
    "command": _family(
        ["<|START_THINKING|>", *THOUGHT, "<|END_THINKING|>", "<|START_RESPONSE|>", "Lima", "<|END_RESPONSE|>"],
        [
            *["<|START_OF_TURN_TOKEN|>", "<|CHATBOT_TOKEN|>", "<|START_THINKING|>", "<|END_THINKING|>"],
            *["<|START_RESPONSE|>", "<|END_RESPONSE|>", "<|START_ACTION|>", "<|END_ACTION|>"],
        ],
        chat_template(
            "<|START_OF_TURN_TOKEN|>ROLE: ", "<|END_OF_TURN_TOKEN|>", "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>"
        ),
        "<|END_OF_TURN_TOKEN|>",
    ),
    "minimax-m3": _between("<mm:think>", "</mm:think>"),
    "hunyuan": _family(
        ["<think>\n", *THOUGHT, "\n</think>\n", "<answer>", "\nLima\n", "</answer>"],
        [*CHATML_TOKENS, "<answer>", "</answer>"],
        chatml(),
        "<|im_end|>",
    ),
    "hunyuan-3": _between("<think:6124c78e>", "</think:6124c78e>"),
    "ernie": _family(
        [*THOUGHT, "\n</think>\n\n", "<response>", "\nLima\n", "</response>", "\n"],
        [*CHATML_TOKENS, "<response>", "</response>"],
        chatml("<think>\n"),
        "<|im_end|>",
    ),
    "glm": _family(
        ["\n", "<think>", *THOUGHT, "</think>", "\n", "<|begin_of_box|>", "Lima", "<|end_of_box|>"],
        ["<|assistant|>", "<think>", "</think>", "<|begin_of_box|>", "<|end_of_box|>"],
        "{% for message in messages %}<|{{ message.role }}|>{% if message.role == 'assistant' %}<think></think>"
        "{% endif %}{{ message.content }}{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}",
        "<|user|>",
    ),
    "granite-3.2": _family(
        ["Here is my thought process:", *THOUGHT, "\nHere is my response:", "\n", "Lima"],
        CHATML_TOKENS,
        "Think after 'Here is my thought process:', and answer after 'Here is my response:'." + chatml(),
        "<|im_end|>",
    ),
    "k2-horizon": _between("<ifm|think_fast>", "</ifm|think_fast>"),
    "plamo-3": _between("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    "muse-glimmer": _family(
        [" to=self", "<|message|>", *THOUGHT, "<|eom|>", "<|start|>", "assistant to=user", "<|message|>", "Lima"],
        ["<|start|>", "<|message|>", "<|eom|>"],
        chat_template("<|start|>ROLE to=user<|message|>", "<|eot|>", "<|start|>assistant"),
        "<|eot|>",
    ),
    "inkling": _family(
        [
            *["<|content_thinking|>", *THOUGHT, "<|end_message|>"],
            *["<|message_model|>", "<|content_text|>", "Lima", "<|end_message|>"],
        ],
        ["<|message_model|>", "<|content_thinking|>", "<|content_text|>", "<|end_message|>"],
        chat_template("<|message_ROLE|><|content_text|>", "<|end_message|>", "<|message_model|>"),
        "<|content_model_end_sampling|>",
    ),
    "magistral": _family(
        ["[THINK]", *THOUGHT, "[/THINK]", "Lima"],
        ["[INST]", "[/INST]", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]"],
        "{% for message in messages %}{% if message.role == 'assistant' %}{{ message.content }}</s>"
        "{% else %}[INST]{{ message.content }}[/INST]{% endif %}{% endfor %}",
        "</s>",
    ),
}
