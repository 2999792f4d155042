"""Reads the graph that PyTorch's exporter wrote. It does not import PyTorch, which takes seconds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import _core
from ._arrays import FROZEN, PARAMETER, STATISTIC, Array, Shapes
from ._core import InputError

# The exported module holds the user's under this name.
PREFIX = "model."


class NotNative(Exception):
    """Why the native engine cannot stand in for PyTorch."""


def read_export(
    file: Path,
    shapes: Shapes,
    arrays: Mapping[str, Array],
    kinds: Mapping[str, int],
    first_name: Mapping[str, str],
) -> _core.Model:
    """The model with `arrays` as its tensors, under their names and in their order.

    `shapes` are those of one sample's inputs. `first_name` maps each name of a tied tensor to its first.
    """
    given = {PREFIX + name: arrays[first] for name, first in first_name.items() if first in arrays}
    try:
        model = _core.Model.read_graph(str(file), shapes, given)
    except InputError as error:
        raise NotNative(str(error).replace(str(file), "the export")) from error
    exported, constants = {}, []
    for name, kind, array in model.tensors():
        own = first_name.get(name.removeprefix(PREFIX).partition("#")[0])
        if own is None:
            constants.append((name, STATISTIC if kind == STATISTIC else FROZEN, array, name))
        elif own in exported or own not in arrays:
            raise NotNative(f"the export does not keep {own} as one tensor")
        else:
            exported[own] = name, kind
    tensors: list[Any] = []
    for own, array in arrays.items():
        exported_name, kind = exported.get(own, (None, FROZEN))
        if kinds[own] == PARAMETER:
            tensors.append((own, PARAMETER, array, exported_name))
        elif exported_name:
            tensors.append((own, STATISTIC if kind == STATISTIC else FROZEN, array, exported_name))
    return model.arranged(tensors + constants)
