"""Matches the names in a checkpoint with those of a module."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._arrays import Array, host_array
from .._core import InputError
from .module import Module, listed

# The parts of a name that wrappers put in front: DataParallel, Lightning and PEFT.
_PREFIXES = ("module", "model", "base_model")
# Those that torch.compile, checkpoint wrappers and PEFT put anywhere.
_INFIXES = {"_orig_mod", "_checkpoint_wrapped_module", "base_layer", "modules_to_save"}


def _active_adapters(model: Any) -> set[str]:
    """PEFT leaves their names out of the files that it saves."""
    if not getattr(model, "peft_config", None):
        return set()
    active = getattr(model, "active_adapters", model.peft_config)
    return set(active() if callable(active) else active)


def _own_names(module: Module, keys: list[str]) -> dict[str, str]:
    """The module's first name for each key that fits exactly one of its tensors."""
    dropped = _INFIXES | _active_adapters(module.model)

    def forms(name: str) -> list[str]:
        parts = [part for part in name.split(".") if part not in dropped]
        start = next((i for i, part in enumerate(parts[:-1]) if part not in _PREFIXES), len(parts) - 1)
        return [".".join(parts[i:]) for i in range(start + 1)]

    owners: dict[str, set[str]] = {}
    for name, first in module.first_name.items():
        for form in forms(name):
            owners.setdefault(form, set()).add(first)
    found = {}
    for key in keys:
        fitting = next((owners[form] for form in forms(key) if form in owners), set())
        if key in module.first_name or len(fitting) == 1:
            found[key] = module.first_name.get(key) or min(fitting)
    return found


def matched(
    module: Module, present: dict[str, Array], state: Mapping[str, Any], source: str
) -> dict[str, Array]:
    """`present` with the values of a state dict, which needs every trainable tensor and running statistic."""
    given: dict[str, Array] = {}
    faults: dict[str, list[str]] = {}
    names = _own_names(module, list(state))
    for key, values in state.items():
        name = names.get(key, key)
        known = present.get(name, module.arrays.get(name))
        if known is None:
            fault = "" if key in names else "not in the model"
        elif (array := host_array(values)).shape != known.shape:
            fault = "of another shape" if name in present else ""
        elif name not in present:
            # Of the tensors that an export lacks, those with axes are unused and scalars are built in.
            fault = "" if known.ndim or known == array else 'built into the export (use engine="torch")'
        else:
            same = np.array_equal(given.setdefault(name, array), array, equal_nan=True)
            fault = "" if same else "tied in the model, but with different values"
        if fault:
            faults.setdefault(fault, []).append(key)

    named = set(names.values())
    if missing := [name for name in module.parameters if name not in named]:
        faults["missing"] = missing
    if faults:
        details = "; ".join(f"{fault}: {listed(keys)}" for fault, keys in faults.items())
        raise InputError(f"{source} does not fit the model. Tensors {details}")
    statistics = [name for name in present if name.endswith(("running_mean", "running_var"))]
    # An adapter's file is meant to be used with the statistics of the base model.
    if not _active_adapters(module.model) and (missing := [name for name in statistics if name not in named]):
        raise InputError(
            f"{source} lacks the running statistics {listed(missing)}, and the model's present ones belong "
            "to other weights. Save model.state_dict(), or give model.state_dict() | weights to keep them"
        )
    return present | given


def as_state_dict(module: Module, weights: dict[str, Array]) -> dict[str, Any]:
    """The module's whole state dict, ties and counters included, with the values of `weights`."""
    state = module.model.state_dict()
    for name in state.keys() & module.first_name.keys():
        first = module.first_name[name]
        own = module.tensors[first]
        state[name] = torch.tensor(weights[first]).to(own) if first in weights else own.clone()
    return state
