"""Runs inside each of vLLM's workers, where the loaded model can be seen."""

from collections.abc import Callable
from typing import Any


class LoadingChecks:
    """Methods that vLLM adds to its worker class, for `collective_rpc` to call."""

    get_model: Callable[[], Any]

    def unapplied_lora_layers(self, lora_id: int) -> list[str]:
        """Return the layers of a loaded adapter that would change the model, and that no layer here takes."""
        manager = self.get_model().lora_manager
        unapplied = []
        for name, weights in manager.get_adapter(lora_id).loras.items():
            # PEFT saves the first of a block's two fused expert matrices under this suffix.
            layer = manager.modules.get(name.removesuffix(".base_layer"))
            if layer is None:
                # A layer that training never reached, such as a vision tower's, still has its initial zeros.
                if weights.lora_b.any():
                    unapplied.append(name)
            elif not _fits(weights, layer):
                unapplied.append(name)
        return unapplied


def _fits(weights: Any, layer: Any) -> bool:
    """Return whether a linear layer has the adapter's input size. vLLM would pad a smaller adapter with zeros."""
    input_size = getattr(layer.base_layer, "input_size", None)
    matrices = weights.lora_a if isinstance(weights.lora_a, list) else [weights.lora_a]
    return input_size is None or all(matrix is None or matrix.shape[-1] == input_size for matrix in matrices)
