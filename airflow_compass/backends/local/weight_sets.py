"""The sets of weights that a checkpoint's files make up, and whether two of them are the same model."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from airflow_compass.backends.local.checkpoint import Checkpoint
from airflow_compass.backends.local.tensors import StoredTensor, TensorSample, find_tensors, read_sample
from airflow_compass.errors import abridged

# In the order in which transformers and PEFT look for them. vLLM prefers Mistral's `consolidated` files.
_MODEL_FILES = ("model.safetensors", "pytorch_model.bin", "consolidated.safetensors")
_ADAPTER_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_LFS_POINTER = b"version https://git-lfs"
_PARALLEL_READS = 8

_WRAPPER_PREFIXES = re.compile(r"^((base_model|model|language_model|transformer)\.)+")
_MISTRAL_NAMES = {
    "tok_embeddings": "embed_tokens",
    "output": "lm_head",
    "attention_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attention.wq": "self_attn.q_proj",
    "attention.wk": "self_attn.k_proj",
    "attention.wv": "self_attn.v_proj",
    "attention.wo": "self_attn.o_proj",
    "feed_forward.w1": "mlp.gate_proj",
    "feed_forward.w2": "mlp.down_proj",
    "feed_forward.w3": "mlp.up_proj",
}
_MISTRAL_WEIGHT = re.compile(r"(?P<layer>layers\.\d+\.)?(?P<module>.+)\.weight")


class WeightSet:
    """The files that hold one copy of a model's weights. Only headers and a few values are ever read.

    Tensors go by their `plain_name`. Reading raises `UnreadableWeightsError` for a damaged file.
    """

    def __init__(self, checkpoint: Checkpoint, files: Iterable[str], index: str | None = None) -> None:
        self.checkpoint = checkpoint
        self.files = sorted(files)
        self._index = index
        self._headers: dict[str, dict[str, StoredTensor]] = {}

    def __str__(self) -> str:
        return f"the shards of {self._index}" if self._index else abridged(self.files, most=3)

    @property
    def format(self) -> str:
        """`safetensors`, `bin`, or `mistral` for safetensors under Mistral's own names."""
        return "mistral" if self.files[0].startswith("consolidated") else self.files[0].rpartition(".")[2]

    @property
    def is_readable(self) -> bool:
        return all(map(self.checkpoint.can_open, self.files))

    @cached_property
    def stored_names(self) -> dict[str, str]:
        """Each tensor's name in its file."""
        return {plain_name(name): name for name in self._file_of}

    def sample(self, name: str) -> TensorSample | None:
        """Read a few values of a tensor. Return None for one that an index lists, but that cannot be sampled."""
        stored_name = self.stored_names[name]
        file_name = self._file_of[stored_name]
        tensor = self._header(file_name).get(stored_name)
        if tensor is None:
            return None
        with self.checkpoint.open(file_name) as file:
            return read_sample(file, file_name, tensor)

    @cached_property
    def _file_of(self) -> dict[str, str]:
        if self._index:
            return dict(self.checkpoint.read_json(self._index)["weight_map"])
        return {name: file_name for file_name in self.files for name in self._header(file_name)}

    def _header(self, file_name: str) -> dict[str, StoredTensor]:
        if file_name not in self._headers:
            with self.checkpoint.open(file_name) as file:
                self._headers[file_name] = find_tensors(file, file_name)
        return self._headers[file_name]


def plain_name(name: str) -> str:
    """Return a tensor's name as transformers has it, without prefixes such as `model.`, which differ between saves."""
    name = _WRAPPER_PREFIXES.sub("", name)
    match = _MISTRAL_WEIGHT.fullmatch(name)
    if match and match["module"] in _MISTRAL_NAMES:
        return f"{match['layer'] or ''}{_MISTRAL_NAMES[match['module']]}.weight"
    return name


def model_weight_sets(checkpoint: Checkpoint) -> list[WeightSet]:
    """Return the sets that go by a standard name. The first is the one that transformers loads."""
    return _named_sets(checkpoint, _MODEL_FILES)


def adapter_weight_sets(checkpoint: Checkpoint) -> list[WeightSet]:
    """Return the sets of an adapter's weights. The first is the one that PEFT loads."""
    return _named_sets(checkpoint, _ADAPTER_FILES)


def loose_weight_sets(checkpoint: Checkpoint) -> list[WeightSet]:
    """Return each further safetensors file as a set. Where no index says otherwise, vLLM loads all of them."""
    if "model.safetensors.index.json" in checkpoint.used_files:
        return []
    named = {file for weights in _named_sets(checkpoint, _MODEL_FILES + _ADAPTER_FILES) for file in weights.files}
    loose = [file for file in fnmatch.filter(checkpoint.used_files - named, "*.safetensors") if "/" not in file]
    return [WeightSet(checkpoint, [file]) for file in sorted(loose) if not _is_lfs_pointer(checkpoint, file)]


def compare_weights(first: WeightSet, second: WeightSet) -> dict[str, bool]:
    """Return for tensors that both sets have whether their sampled values match.

    On this machine all are compared. Elsewhere each costs requests, so only three of each kind are.
    """
    names = sorted(first.stored_names.keys() & second.stored_names.keys())
    if first.checkpoint.is_remote or second.checkpoint.is_remote:
        names = _three_of_each_kind(names)

    def matches(name: str) -> bool | None:
        first_sample, second_sample = first.sample(name), second.sample(name)
        return first_sample.matches(second_sample) if first_sample and second_sample else None

    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        results = zip(names, pool.map(matches, names), strict=True)
        return {name: result for name, result in results if result is not None}


def _three_of_each_kind(names: list[str]) -> list[str]:
    """Take the first, the middle and the last of the names that differ only in their numbers."""
    kinds = defaultdict(list)
    for name in sorted(names, key=lambda name: [int(number) for number in re.findall(r"\d+", name)]):
        kinds[re.sub(r"\d+", "", name)].append(name)
    return sorted({name for kind in kinds.values() for name in (kind[0], kind[len(kind) // 2], kind[-1])})


def _named_sets(checkpoint: Checkpoint, single_files: Iterable[str]) -> list[WeightSet]:
    sets = []
    for single_file in single_files:
        index = f"{single_file}.index.json"
        has_index = index in checkpoint.used_files and checkpoint.can_open(index)
        shards = checkpoint.shards_of(index) if has_index else set()
        if single_file in checkpoint.used_files and single_file not in shards:
            sets.append(WeightSet(checkpoint, [single_file]))
        if shards:
            sets.append(WeightSet(checkpoint, shards, index))
    return [weights for weights in sets if not _is_lfs_pointer(checkpoint, weights.files[0])]


def _is_lfs_pointer(checkpoint: Checkpoint, file_name: str) -> bool:
    """Return whether a file only stands for one that a clone of a git repository has left out."""
    if checkpoint.is_remote:
        return False
    with checkpoint.open(file_name) as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER
