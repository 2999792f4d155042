"""The landscape of a model that is being trained. It is opened once, and then only moved."""

import contextlib
import copy
import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..._core import InputError
from ..._land import Land
from ..._options import OPENING, values_of
from .. import source_of
from ..batches import is_one_batch, on_tensors
from ..choice import usual_name
from ..losses import size_of
from ..module import is_batch_norm, unwrapped
from .fingerprint import Fingerprint

# Tensors are one batch for BatchNorm, up to this many samples.
_LARGEST_BATCH = 2048
# The samples that PyTorch sees at once where nothing depends on that, as in from_torch().
_USUAL_BATCH = 256


def _twin_of(loader: Any) -> Any:
    """A loader of the same data set that can be read without a trace. A sampler may count its epochs, and
    persistent workers have one iterator, which training needs for itself."""
    twin = copy.copy(loader)
    samplers = {"sampler": loader.sampler, "batch_sampler": loader.batch_sampler}
    # A sampler that holds something like an open file cannot be copied, and is shared.
    with contextlib.suppress(TypeError, RuntimeError):
        vars(twin).update(copy.deepcopy(samplers, {id(loader.dataset): loader.dataset}))
    vars(twin).update(persistent_workers=False, _iterator=None)
    return twin


def read_batches(data: Iterable[Any], samples: int | None = None) -> deque[Any]:
    """Copies of all batches, or of the first few that hold this many samples. A list of them could be taken
    for one batch."""
    if isinstance(data, DataLoader):
        data = _twin_of(data)
    batches: deque[Any] = deque()
    count = 0
    for batch in data:
        batches.append(on_tensors(lambda tensor: tensor.detach().clone(), batch))
        if samples and (count := count + (size_of(batch) or 1)) >= samples:
            break
    return batches


def _kept(data: Any, batch_size: int | None) -> Any:
    if is_one_batch(data):
        return on_tensors(lambda tensor: tensor.detach().clone(), data)
    if isinstance(data, Dataset):
        data = DataLoader(data, batch_size or _USUAL_BATCH)
    if isinstance(data, str | bytes) or not isinstance(data, Iterable):
        raise InputError(
            f"data is (inputs, targets), a dict, a Dataset or a DataLoader, not {type(data).__name__}"
        )
    if not (batches := read_batches(data)):
        raise InputError("the data has no samples")
    return batches


@contextlib.contextmanager
def _frozen(parameters: list[Tensor]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for parameter in parameters:
            stack.callback(parameter.requires_grad_, True)
            parameter.requires_grad_(False)
        yield


class Follower:
    def __init__(self, model: Any, data: Any, batch_size: int | None, options: Mapping[str, Any]) -> None:
        self.model = unwrapped(model)
        options = dict(options)
        self._loss, self._closure, self._residuals, self._engine = (
            options.pop(key, None) for key in ("loss", "closure", "residuals", "engine")
        )
        self._values = values_of(options, OPENING, "Monitor")
        if [data is not None, bool(self._closure), bool(self._residuals)].count(True) != 1:
            raise InputError("give Monitor one of data, closure and residuals")
        self._data: Any = None if data is None else _kept(data, batch_size)
        batches: Any = [] if data is None else [self._data] if is_one_batch(data) else self._data
        sizes = [size_of(batch) or 1 for batch in batches]
        self.samples, self._given_batch_size = sum(sizes), batch_size
        # That of training, as far as it is known.
        self.batch_size = batch_size or max(sizes, default=1)
        if is_one_batch(data) and not batch_size:
            self.batch_size = min(self.batch_size, _LARGEST_BATCH)
        self._counters = self._batches_tracked()
        self._land: Land | None = None
        self._form: Any = None
        self._fingerprint: Fingerprint | None = None
        # The sums of the weights at the last measurement, and the BatchNorm layers that were frozen then.
        self._last_sums: list[float] = []
        self._last_frozen: list[nn.Module] = []

    def _batches_tracked(self) -> dict[nn.Module, int]:
        layers = filter(is_batch_norm, self.model.modules())
        return {layer: int(layer.num_batches_tracked or 0) for layer in layers}

    def _frozen_norms(self) -> list[nn.Module]:
        """The BatchNorm layers that use their stored statistics in training. A layer's present mode does not
        tell, since the loop may have called eval() to validate. Its count of batches does."""
        before, self._counters = self._counters, self._batches_tracked()
        frozen = [
            layer
            for layer, count in self._counters.items()
            if layer.running_mean is not None and not layer.training and count == before.get(layer, count)
        ]
        sums = [x.detach().sum(dtype=torch.float32).item() for x in self.model.parameters()]
        if sums == self._last_sums:
            # Without a step of training in between, no count could have moved.
            frozen = [layer for layer in frozen if layer in self._last_frozen]
        self._last_sums, self._last_frozen = sums, frozen
        return frozen

    def now(self, optimized: Iterable[Tensor] | None, needs_training_mode: bool) -> Land:
        """The landscape at the present weights, as a function of the parameters that are being trained."""
        self._refuse_shared_work()
        named = dict(self.model.named_parameters())
        chosen = set(map(id, named.values() if optimized is None else optimized))
        trained = [name for name, tensor in named.items() if tensor.requires_grad and id(tensor) in chosen]
        if not trained:
            raise InputError("the optimiser has none of the model's trainable parameters")
        frozen_norms = [] if "batch-norm" in self._values else self._frozen_norms()
        form = (
            [(name, named[name].shape, named[name].dtype) for name in trained],
            frozen_norms,
            [*self.model.modules()],
            usual_name(self._loss),
        )
        if form == self._form and self._fingerprint and self._fingerprint.has_changed():
            self._engine, self._land, self._fingerprint = "torch", None, None
        if self._land and form == self._form:
            return self._land.at(dict(itertools.chain(named.items(), self.model.named_buffers())))

        with _frozen([x for x in named.values() if x.requires_grad and id(x) not in chosen]):
            land = self._open(frozen_norms)
            # The native engine draws a minibatch's gradient with plain dropout and all BatchNorm layers on.
            if (
                needs_training_mode
                and land.engine == "native"
                and (land._source.for_training or frozen_norms)
            ):
                self._engine = "torch"
                land = self._open(frozen_norms)
        self._fingerprint = Fingerprint(self.model, self._data) if land.engine == "native" else None
        self._land, self._form = land, form
        return land

    def _open(self, frozen_norms: list[nn.Module]) -> Land:
        values, engine = self._values, self._engine
        if len(frozen_norms) < len(self._counters):
            values = {"batch-norm": ["batch"], "batch-norm-size": [str(max(self.batch_size, 2))]} | values
            # The native engine has one mode for all layers.
            engine = "torch" if frozen_norms else engine
        source = source_of(
            self.model,
            self._data,
            None,
            self._loss,
            self._closure,
            engine,
            self._given_batch_size or _USUAL_BATCH,
            values,
            self._residuals,
            frozen_norms,
        )
        return Land(source)

    def _refuse_shared_work(self) -> None:
        """One process measures alone, so it would wait for ever where the model needs the others."""
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            return
        kinds = {kind.__name__ for layer in self.model.modules() for kind in type(layer).__mro__}
        shared = kinds & {"SyncBatchNorm", "FSDPModule", "FullyShardedDataParallel"}
        if any(hasattr(x, "device_mesh") or hasattr(x, "ds_id") for x in self.model.parameters()):
            shared.add("sharded parameters")
        if shared and torch.distributed.get_world_size() > 1:
            raise InputError(
                f"a model with {min(shared)} cannot run in one process alone. Save checkpoints, and give "
                "them to spectrum(trajectory=...)"
            )
