"""The monitor as a callback of the Hugging Face Trainer."""

from typing import Any

from torch.utils.data import DataLoader
from transformers import TrainerCallback

from ..._core import InputError
from . import Monitor
from .callback import Callback


class TrainerMonitor(Callback, TrainerCallback):
    """Measures the loss that the model returns, and adds the values to the trainer's log history.

    data: batches as the model takes them; by default the first 1,024 samples of the training set.
    options: those of Monitor. Give `loss` if the trainer computes another loss than the model's own.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if state.is_world_process_zero:
            self._start(lambda: self._monitor(args, state, given), state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._reach(state.global_step)

    def _monitor(self, args: Any, state: Any, given: dict[str, Any]) -> Monitor:
        def log(values: dict[str, float], step: int) -> None:
            state.log_history.append({f"lossland/{key}": x for key, x in values.items()} | {"step": step})

        options: dict[str, Any] = {"log": log} | self._options
        data = self._data
        if not options.keys() & {"loss", "closure", "residuals"} and args.label_smoothing_factor:
            raise InputError(
                "the trainer smooths labels, and the model does not. Give TrainerMonitor a `loss`"
            )
        if data is None and not options.keys() & {"closure", "residuals"}:
            # Accelerate's loader counts its epochs and talks to the other processes, so it is left alone.
            own = given["train_dataloader"]
            loader = DataLoader(own.dataset, args.per_device_train_batch_size, collate_fn=own.collate_fn)
            data = self._first_batches(loader)
        return Monitor(given["model"], data, given["optimizer"], **options)
