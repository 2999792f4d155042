"""The monitor as a callback of Lightning."""

import copy
import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from ..._core import InputError
from ..batches import is_one_batch
from ..module import unwrapped
from . import Monitor, Row
from .callback import Callback
from .follower import read_batches
from .randomness import same_random_numbers

# Lightning is published under two names, and each accepts only its own callbacks.
if "pytorch_lightning" in sys.modules and "lightning" not in sys.modules:
    from pytorch_lightning import Callback as LightningCallback
else:
    from lightning.pytorch import Callback as LightningCallback  # type: ignore[assignment, unused-ignore]


class TrainingStep(nn.Module):
    """A model whose own loss is that of a LightningModule's training_step()."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module

    def forward(self, batch: Any) -> dict[str, Any]:
        # lossland runs each layer on a copy of its attributes, so none of these assignments lasts.
        self.module.log = self.module.log_dict = lambda *_, **__: None
        for layer in self.module.modules():
            # A step may append to lists, and a metric adds to its state in place.
            metric_state = getattr(layer, "_defaults", {})
            for name, value in list(vars(layer).items()):
                if isinstance(value, list):
                    vars(layer)[name] = copy.copy(value)
                elif name in metric_state and isinstance(value, Tensor):
                    vars(layer)[name] = value.clone()
        takes_index = self.module.training_step.__code__.co_argcount != 2
        returned = self.module.training_step(batch, *[0] * takes_index)
        return {"loss": returned["loss"] if isinstance(returned, Mapping) else returned}


class LightningMonitor(Callback, LightningCallback):
    """Measures the loss of training_step(), and logs to the trainer's loggers.

    data: batches as training_step() takes them; by default the first 1,024 samples of the training loader.
    options: those of Monitor. With `loss`, it measures loss(module(inputs), targets) instead, which the
        native engine can run.
    """

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.is_global_zero:
            self._start(lambda: self._monitor(trainer, unwrapped(pl_module)), trainer.global_step)

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        self._reach(trainer.global_step)

    def _monitor(self, trainer: Any, module: Any) -> Monitor:
        def log(values: Row, step: int) -> None:
            for logger in trainer.loggers:
                logger.log_metrics({f"lossland/{key}": value for key, value in values.items()}, step=step)

        if len(trainer.optimizers) != 1:
            raise InputError("LightningMonitor follows one optimiser. Give each of several its own Monitor")
        options: dict[str, Any] = {"log": log} | self._options
        data = self._data
        if not options.keys() & {"closure", "residuals"}:
            data = self._first_batches(trainer.train_dataloader) if data is None else data
            if "loss" not in options:
                module, data = TrainingStep(module), self._step_batches(module, data)
        return Monitor(module, data, trainer.optimizers[0], **options)

    def _step_batches(self, module: Any, data: Any) -> Any:
        if not module.automatic_optimization:
            raise InputError("this training_step() moves the weights itself. Give LightningMonitor a `loss`")
        if is_one_batch(data):
            return {"batch": data}
        if isinstance(data, Dataset):
            data = DataLoader(data, self._options.get("batch_size") or 256)
        with same_random_numbers(data):
            return [{"batch": batch} for batch in read_batches(data)]
