"""What every contender is given: a seeded network with random samples, and the files that hold them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import torch
from race_models import MODELS, Attention, Entry
from torch import Tensor, nn

POINT = (0.5, -0.5)
SUBSPACE = 1000


def use_fused_attention(model: nn.Module, fused: bool) -> None:
    for module in model.modules():
        if isinstance(module, Attention):
            module.fused = fused


@dataclass
class Course:
    """Each process makes the tensors that it needs from the seeds, so that its memory is its own."""

    name: str
    folder: Path
    float64: bool = False

    @property
    def entry(self) -> Entry:
        return MODELS[self.name]

    @property
    def batch(self) -> int:
        """Of a step of training."""
        return min(128, self.entry.samples)

    @property
    def batch_sizes(self) -> list[int]:
        sizes = (4, 16, 64) if self.entry.is_large else (32, 128, 512, 2048)
        return [size for size in sizes if size <= self.entry.samples]

    def in_precision(self, values: Tensor) -> Tensor:
        return values.double() if self.float64 and values.is_floating_point() else values

    def new_model(self) -> nn.Module:
        torch.manual_seed(0)
        model = nn.Sequential(*self.entry.layers()).eval()
        return model.double() if self.float64 else model

    @cached_property
    def data(self) -> tuple[Tensor, Tensor]:
        torch.manual_seed(1)
        shape, classes = (self.entry.samples, *self.entry.shape), self.entry.classes
        if len(shape) == 2:
            return torch.randint(classes, shape), torch.randint(classes, shape)
        return self.in_precision(torch.rand(shape)), torch.randint(classes, shape[:1])

    def directions(self) -> list[dict[str, Tensor]]:
        with h5py.File(self.folder / "directions.h5") as file:
            groups = file["xdirection"], file["ydirection"]
            return [{name: self.in_precision(torch.from_numpy(g[name][()])) for name in g} for g in groups]

    def vector(self) -> dict[str, Tensor]:
        """The top eigenvector in the report of lossland's search, with each tensor flat."""
        with h5py.File(self.folder / "hessian.h5") as file:
            report = file["spectrum"]
            flat = self.in_precision(torch.from_numpy(report["top_vectors"][0]).float())
            parts = flat.tensor_split(report["tensor_offsets"][1:].tolist())
            return dict(zip(report["tensors"].asstr(), parts, strict=True))

    def write_files(self) -> None:
        """data.h5 comes last, and shows that the others are whole."""
        self.folder.mkdir(parents=True, exist_ok=True)
        model, (inputs, labels) = self.new_model(), self.data
        use_fused_attention(model, False)
        keep: dict[str, Any] = {"do_constant_folding": False, "keep_initializers_as_inputs": True}
        torch.onnx.export(model, (inputs[:1],), self.folder / "model.onnx", dynamo=False, **keep)
        with h5py.File(self.folder / "directions.h5", "w") as file:
            for axis in "xy":
                for name, w in model.named_parameters():
                    file[f"{axis}direction/{name}"] = 0.3 * w.detach().std() * torch.randn_like(w)
        for name, count in (("batch", self.batch), ("data", None)):
            with h5py.File(self.folder / f"{name}.h5", "w") as file:
                file["inputs"], file["targets"] = inputs[:count], labels[:count]
