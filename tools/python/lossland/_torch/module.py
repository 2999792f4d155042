"""A snapshot of the user's module, and running the module on other tensors without changing it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from .._arrays import BIAS, FROZEN, NORMALIZATION, PARAMETER, STATISTIC, WEIGHT, Array, host_array
from .._core import InputError

T = TypeVar("T")
Tensors = dict[str, Tensor]


class Shell(nn.Module):
    """Runs any function as the forward pass of a module that holds the user's."""

    PREFIX = "model."

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class _TwiceDifferentiable(TorchFunctionMode):
    """The second derivative of PyTorch's fused weight normalisation is wrong, and hardsigmoid has none."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._weight_norm:
            v, g, axis = args
            return v * (g / torch.norm_except_dim(v, 2, axis))
        if func is nn.functional.hardsigmoid:
            result = nn.functional.relu6(args[0] + 3) / 6
            return args[0].copy_(result) if (kwargs or {}).get("inplace") else result
        return func(*args, **(kwargs or {}))


def _unwrapped(model: Any) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise InputError(f"from_torch() takes a torch.nn.Module, not {type(model).__name__}")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _copied_attributes(layer: nn.Module) -> dict[str, Any]:
    attributes = dict(vars(layer))
    for name in ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set"):
        if isinstance(registry := attributes.get(name), dict | set):
            attributes[name] = registry.copy()
    return attributes


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


class Module:
    def __init__(self, model: Any) -> None:
        self.model = model = _unwrapped(model)
        self.batch_norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
        statistics = {id(t) for layer in self.batch_norms for t in (layer.running_mean, layer.running_var)}
        self.tensors: Tensors = {}
        self.kinds: dict[str, int] = {}
        # Each name of a tied tensor leads to its first.
        self.first_name: dict[str, str] = {}
        names: dict[int, str] = {}
        for name, tensor in itertools.chain(
            model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False)
        ):
            self.first_name[name] = names.setdefault(id(tensor), name)
            if self.first_name[name] == name:
                trainable = isinstance(tensor, nn.Parameter) and tensor.requires_grad
                if trainable and tensor.is_complex():
                    raise InputError(f"{name} is complex. Hold its real and imaginary parts as real tensors")
                self.tensors[name] = tensor.detach().clone()
                self.kinds[name] = (
                    PARAMETER if trainable else STATISTIC if id(tensor) in statistics else FROZEN
                )
        self.buffers = [name for name, _ in model.named_buffers()]
        self.parameters, self.statistics = self._of_kind(PARAMETER), self._of_kind(STATISTIC)
        if not self.parameters:
            raise InputError(f"{type(model).__name__} has no trainable parameters. Set requires_grad on some")
        self.device = next(iter(self.parameters.values())).device
        wide = any(tensor.dtype == torch.float64 for tensor in self.parameters.values())
        self.precision = "float64" if wide else "float32"
        # What C++ holds of the model. On the CPU it shares the snapshot's memory.
        self.arrays = {
            name: host_array(tensor, copy=False)
            for name, tensor in self.tensors.items()
            if not (name.endswith("num_batches_tracked") or tensor.is_complex() or tensor.is_sparse)
        }
        self._has_rnn = any(isinstance(layer, nn.RNNBase) for layer in model.modules())

    def _of_kind(self, kind: int) -> Tensors:
        return {name: tensor for name, tensor in self.tensors.items() if self.kinds[name] == kind}

    def layout(self) -> list[tuple[str, tuple[int, ...], int, int | None]]:
        """Each parameter's role and filter axis, from the kinds of layer that hold it."""
        layers = dict(self.model.named_modules(remove_duplicate=False))
        owners: dict[str, list[nn.Module]] = {}
        for name, first in self.first_name.items():
            owners.setdefault(first, []).append(layers[name.rpartition(".")[0]])

        def has_columns(layer: nn.Module) -> bool:
            # Conv1D is the linear layer of GPT-2.
            transposed = getattr(layer, "transposed", False) or type(layer).__name__ == "Conv1D"
            return transposed or isinstance(layer, nn.Embedding | nn.EmbeddingBag)

        layout = []
        for name, tensor in self.parameters.items():
            shape = tuple(tensor.shape)
            long_axes = [axis for axis, extent in enumerate(shape) if extent > 1]
            if any("Norm" in type(layer).__name__ for layer in owners[name]):
                role = NORMALIZATION
            elif len(long_axes) <= 1 and not (len(shape) > 1 and "weight" in name.rpartition(".")[2]):
                role = BIAS
            else:
                role = WEIGHT
            axis = int(all(map(has_columns, owners[name]))) if role == WEIGHT else next(iter(long_axes), None)
            layout.append((name, shape, role, axis))
        return layout

    def matched(self, present: dict[str, Array], state: Mapping[str, Any], source: str) -> dict[str, Array]:
        """`present` with the values of a state dict, which needs every trainable tensor but no other."""
        weights, given = dict(present), set()
        faults: dict[str, list[str]] = {}
        for key, values in state.items():
            name = key
            while name not in self.first_name and name.startswith(("module.", "_orig_mod.")):
                name = name.partition(".")[2]
            if name not in self.first_name and key not in present:
                faults.setdefault("not in the model", []).append(key)
            name = self.first_name.get(name, key)
            given.add(name)
            if name in present and tuple(values.shape) != present[name].shape:
                faults.setdefault("of another shape", []).append(key)
            elif name in present:
                weights[name] = host_array(values)
            elif name in self.arrays and not _is_same_constant(self.arrays[name], values):
                faults.setdefault('changed, but a constant of the export (use engine="torch")', []).append(
                    key
                )
        if missing := [name for name in self.parameters if name not in given]:
            faults["missing"] = missing
        if faults:
            listed = "; ".join(f"{fault}: {_listed(names)}" for fault, names in faults.items())
            raise InputError(f"{source} does not fit the model. Tensors {listed}")
        return weights

    @contextlib.contextmanager
    def _settings(self, seed: int) -> Iterator[None]:
        """Fixed random numbers, and kernels that have second derivatives."""
        gpus = sorted({tensor.device.index for tensor in self.parameters.values() if tensor.is_cuda})
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            # Also for values: a loss may differentiate by its inputs.
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.random.fork_rng(gpus))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            if gpus and self._has_rnn:
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            for generator in (torch.default_generator, *(torch.cuda.default_generators[gpu] for gpu in gpus)):
                generator.manual_seed(seed)
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            yield

    def borrow(self, function: Callable[[], T], mode: str = "eval", seed: int = 0) -> T:
        """Calls `function` in the mode "eval", "train" or "batch-norm". Meanwhile each layer works on a copy
        of its attributes, so whatever is assigned or registered is gone afterwards."""
        layers = list(self.model.modules())
        own, modes = [vars(layer) for layer in layers], [layer.training for layer in layers]
        giving_back = map(object.__setattr__, layers, itertools.repeat("__dict__"), own)
        with self._settings(seed):
            try:
                for layer in layers:
                    object.__setattr__(layer, "__dict__", _copied_attributes(layer))
                    # Not eval(), which some layers override to change their weights.
                    layer.training = mode == "train" or (
                        mode == "batch-norm" and isinstance(layer, _BatchNorm)
                    )
                return function()
            finally:
                # One call that runs no Python, so Ctrl-C cannot stop it halfway.
                list(giving_back)
                # TorchScript keeps the mode elsewhere.
                for layer, training in zip(layers, modes, strict=True):
                    layer.training = training

    def run(self, tensors: Tensors, function: Callable[[], T], mode: str = "eval", seed: int = 0) -> T:
        """Calls `function` while the model holds `tensors` in place of all its own."""
        named = {Shell.PREFIX + name: tensor for name, tensor in tensors.items()}

        def call() -> T:
            with _TwiceDifferentiable():
                return torch.func.functional_call(Shell(self.model, function), named, ())

        return self.borrow(call, mode, seed)

    def copies(self) -> Tensors:
        """For a first look at the model: a forward pass may change these."""
        tensors = {name: cast(tensor, self.precision) for name, tensor in self.tensors.items()}
        return (
            tensors
            | {name: tensors[name].clone() for name in self.buffers}
            | {name: tensors[name].detach().requires_grad_() for name in self.parameters}
        )

    def fresh(self, seed: int) -> Tensors:
        """The trainable tensors and the statistics as their layers' reset_parameters() leave them."""
        tensors = {name: tensor.clone() for name, tensor in self.tensors.items()}
        for name in self.parameters:
            tensors[name].fill_(torch.nan)

        def reset() -> None:
            # Children first, as when the model was built.
            for layer in reversed(list(self.model.modules())):
                if method := getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None)):
                    method()

        self.run(tensors, reset, seed=seed)
        if left := [name for name in self.parameters if tensors[name].isnan().any()]:
            raise InputError(f"cannot draw fresh weights: no layer's reset_parameters() sets {_listed(left)}")
        return tensors


def _is_same_constant(array: Array, values: Any) -> bool:
    """Of the tensors that an export lacks, those with axes are unused."""
    return array.ndim > 0 or bool(array == host_array(values))


def cast(tensor: Tensor, precision: str) -> Tensor:
    return tensor.to(getattr(torch, precision)) if tensor.is_floating_point() else tensor
