"""Weights as users hold them: modules, state dicts and PyTorch's files."""

import glob
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

from ._arrays import is_array
from ._core import InputError, read_weights

TORCH_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin", ".tar"}
OTHER_SUFFIXES = {".h5", ".hdf5", ".keras", ".onnx", ".safetensors", ".npz"}
_NESTINGS = ("state_dict", "model_state_dict", "model", "net")


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def read_torch_file(path: Path) -> Any:
    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or holds objects that could run code when loaded. "
            "Save it with torch.save(model.state_dict(), path)"
        ) from error


def read_file(path: str) -> Any:
    return read_torch_file(Path(path)) if Path(path).suffix in TORCH_SUFFIXES else read_weights(path)


def state_dict_of(weights: Any, source: str) -> dict[str, Any]:
    if hasattr(weights, "state_dict"):
        weights = weights.state_dict()
    while isinstance(weights, Mapping):
        inner = [weights[key] for key in _NESTINGS if isinstance(weights.get(key), Mapping)]
        if not inner:
            if arrays := {str(name): values for name, values in weights.items() if is_array(values)}:
                return arrays
            break
        weights = inner[0]
    raise InputError(f"{source} holds no arrays by name, at its top or under one of {', '.join(_NESTINGS)}")


def is_labelled(given: Any) -> TypeGuard[dict[Any, Any]]:
    """Whether it is {label: a model, or checkpoints}, rather than a state dict or a dict that holds one."""
    if not isinstance(given, dict) or any(isinstance(given.get(key), Mapping) for key in _NESTINGS):
        return False
    return bool(given) and not any(map(is_array, given.values()))


def checkpoint_files(folder: str) -> list[str]:
    """The files that a folder may stand for. The core chooses among them and sorts them."""
    found = (
        os.path.join(folder, name) for depth in ("*", "*/*") for name in glob.glob(depth, root_dir=folder)
    )
    return [
        file
        for file in found
        if Path(file).suffix in TORCH_SUFFIXES | OTHER_SUFFIXES or file.endswith(".safetensors.index.json")
    ]
