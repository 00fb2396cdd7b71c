"""Running a model's linear layers on oneDNN, on an x86 CPU.

By default torch calls MKL, which rearranges the weights for its kernels at every call, and is slow on AMD's CPUs. Here
they are *packed* once into oneDNN's layout. They stay in float32, so this is no quantization.
"""

import contextlib
import ctypes
import platform
from collections import Counter
from functools import partial
from typing import Any

import torch
from torch import Tensor

# The number of input rows for which oneDNN optimizes the layout.
_TYPICAL_BATCH_ROWS = 64
_LAYERS_BETWEEN_TRIMS = 8
_TOLERANCE = 1e-3


def pack_linear_layers(model: Any) -> None:
    """Move the float32 linear layers to oneDNN, in place. If that fails or changes the logits, it is undone."""
    on_x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (on_x86 and torch.backends.mkldnn.is_available() and model.device.type == "cpu"):
        return
    trial_tokens = torch.arange(4)[None]
    expected_logits = model(input_ids=trial_tokens, use_cache=False).logits
    use_counts = Counter(id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False))

    packed_weights: dict[torch.nn.Linear, Tensor] = {}
    # The operators are private to torch, so a release may lack them.
    with contextlib.suppress(RuntimeError, AttributeError):
        for layer in model.modules():
            # A subclass may compute something else.
            if type(layer) is torch.nn.Linear and layer.weight.dtype == torch.float32:
                packed_weights[layer] = _pack_layer(layer, is_tied=use_counts[id(layer.weight)] > 1)
                if len(packed_weights) % _LAYERS_BETWEEN_TRIMS == 0:
                    _trim_heap()
        if torch.allclose(model(input_ids=trial_tokens, use_cache=False).logits, expected_logits, atol=_TOLERANCE):
            return

    for layer, weight in packed_weights.items():
        del layer.forward
        layer.weight.data = weight.to_dense()


def _pack_layer(layer: torch.nn.Linear, *, is_tied: bool) -> Tensor:
    """Make the layer call oneDNN, and return the weight that it now uses.

    A tied weight, such as an output layer that is also the embedding, keeps its layout, which its other user needs.
    """
    weight: Tensor = layer.weight.data
    if not is_tied:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_BATCH_ROWS)
        # Free the original, and leave one NaN in its shape. If the model reads `weight` directly, the trial then fails.
        layer.weight.data = torch.full((1, 1), torch.nan).expand(layer.weight.shape)
    layer.forward = partial(_onednn_linear, weight=weight, bias=layer.bias)  # type: ignore[method-assign]
    return weight


def _onednn_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The last three arguments say that no activation is fused in.
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return outputs


def _trim_heap() -> None:
    """Return freed memory to the system. glibc would keep that of the original weights, doubling the model's size."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
