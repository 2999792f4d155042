"""Notices that a model no longer computes what was exported, for a reason other than its weights."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ..batches import is_one_batch, read_samples
from ..losses import accepts, call, split_batch
from ..module import Module

_SAMPLES = 16


def _constants(model: nn.Module) -> list[Any]:
    """What an export has built in: plain attributes, such as an annealed temperature, and scalar buffers."""
    found: list[Any] = []
    for layer in model.modules():
        scalars = {name: x for name, x in layer.named_buffers(recurse=False) if x.ndim == 0}
        for name, value in (vars(layer) | scalars).items():
            if name.startswith("_") or name in ("training", "num_batches_tracked"):
                continue
            if isinstance(value, Tensor):
                found.append(value.item() if value.numel() == 1 else (id(value), value._version))
            elif isinstance(value, int | float | str):
                found.append(value)
    return list(map(repr, found))


class Fingerprint:
    """The constants, and the outputs for a few samples at fixed weights. The outputs also show a change that
    comes from a configuration object, a global variable or a hook."""

    @torch.inference_mode(False)
    def __init__(self, model: nn.Module, data: Any) -> None:
        self._module = Module(model)
        self._samples = read_samples(data if is_one_batch(data) else data[0], self._module, _SAMPLES)
        self._constants, self._outputs = _constants(model), self._present_outputs()

    def has_changed(self) -> bool:
        return _constants(self._module.model) != self._constants or self._present_outputs() != self._outputs

    @torch.inference_mode(False)
    def _present_outputs(self) -> list[int]:
        model, batch = self._module.model, self._samples.example(self._module.precision)
        inputs = batch if isinstance(batch, Mapping) and accepts(model, batch) else split_batch(batch)[0]
        with torch.no_grad():
            # A head of zeros would hide all that comes before it.
            output = self._module.run(self._module.perturbed(0.05), lambda: call(model, inputs))
        tensors = [leaf for leaf in tree_leaves(output) if isinstance(leaf, Tensor)]
        return [hash(tensor.detach().double().numpy().tobytes()) for tensor in tensors]
