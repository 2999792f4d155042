"""What the callbacks of the training frameworks share."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

from torch.utils.data import DataLoader, IterableDataset

from ..._core import InputError
from ..._result import Result
from . import Monitor, MonitorWarning
from .follower import read_batches
from .randomness import same_random_numbers

# Without data of its own, a callback takes this many samples from the start of the training loader.
_SAMPLES = 1024


class Callback:
    def __init__(self, data: Any = None, **options: Any) -> None:
        self._data, self._options = data, options
        # It is None before training starts, and in all processes but the first.
        self.monitor: Monitor | None = None

    def result(self) -> Result:
        """All measurements so far, as from Monitor.result()."""
        if self.monitor is None:
            raise InputError("this callback has not watched any training in this process")
        return self.monitor.result()

    def _first_batches(self, loader: Any) -> Iterable[Any]:
        # Reading from a stream could take samples away from training.
        if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
            raise InputError("training reads a stream or several loaders. Give the callback data of its own")
        with same_random_numbers(loader):
            return read_batches(loader, _SAMPLES)

    def _start(self, make: Callable[[], Monitor], steps: int) -> None:
        """Nothing has been trained yet, so a wrong option may still raise. Any other failure warns."""
        self.monitor = None
        try:
            self.monitor = make()
            self.monitor.steps = steps
        except (InputError, TypeError):
            raise
        except Exception as error:
            warnings.warn(f"this run will not be measured: {error!r}", MonitorWarning, stacklevel=2)

    def _reach(self, steps: int) -> None:
        """Batches that only accumulate gradients leave the number of steps as it was."""
        if self.monitor and steps > self.monitor.steps:
            self.monitor.steps = steps - 1
            self.monitor.step()
