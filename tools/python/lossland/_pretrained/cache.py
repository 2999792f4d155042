"""Exported graphs, kept on disk without their weights so that a model opens quickly the second time."""

import contextlib
import hashlib
import importlib.metadata
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .. import _core
from .weights import Tensors

GRAPH = "graph.onnx"
_DESCRIPTION = "export.json"


@dataclass(frozen=True)
class Export:
    """What is known of a graph that has agreed with PyTorch."""

    tensors: Tensors
    # Whether transformers takes the file's tensors as they are. It renames or rearranges some.
    is_plain: bool
    # The file's tensors that the model does not use.
    unused: list[str]
    # Whether the graph has all that the model does in training mode.
    can_train: bool


def entry_for(description: Any) -> Path:
    """The folder for the graph that this JSON value, and the installed packages, determine."""
    versions = [_core.version, *map(importlib.metadata.version, ("torch", "transformers", "onnxscript"))]
    digest = hashlib.sha256(json.dumps([versions, description], sort_keys=True).encode()).hexdigest()
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lossland")
    return Path(os.environ.get("LOSSLAND_CACHE") or usual, "graphs", digest[:32])


def recall(entry: Path) -> Export | None:
    """A damaged entry counts as none."""
    try:
        fields = json.loads((entry / _DESCRIPTION).read_bytes())
        if fields.pop("graph") == _digest(entry / GRAPH):
            return Export(**fields | {"tensors": Tensors(**fields["tensors"])})
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        pass
    return None


def keep(entry: Path, graph: Path, export: Export) -> None:
    """Where the cache cannot be written, the model is exported again next time."""
    with contextlib.suppress(OSError), _replacing(entry) as folder:
        shutil.copy(graph, folder / GRAPH)
        (folder / _DESCRIPTION).write_text(json.dumps(asdict(export) | {"graph": _digest(graph)}))


@contextlib.contextmanager
def _replacing(entry: Path) -> Iterator[Path]:
    """Each file appears whole, since other processes may be opening the same model."""
    entry.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=entry) as folder:
        yield Path(folder)
        for file in Path(folder).iterdir():
            file.replace(entry / file.name)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
