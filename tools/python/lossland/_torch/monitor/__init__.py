"""Measures the curvature of the loss inside the user's own training loop."""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ... import _core
from ..._core import InputError
from ..._land import Land, NotConvergedWarning
from ..._options import options_of, values_of
from ..._result import Result
from .follower import Follower
from .optimizers import Stability, decay_of, method_of, stability_of, unwrapped
from .randomness import same_random_numbers

Row = dict[str, float]
Log = Callable[[Row, int], object]

# Every result has these, with NaN for what was not measured.
_COLUMNS = ["loss", "top", "top_residual", "preconditioned_top", "stability_limit"]
# These say how a measurement went. They are in the result, and would clutter a dashboard.
_NOT_LOGGED = {"converged", "products", "top_residual", "preconditioned_top_residual"}
_TRACE_PRODUCTS = 30


class MonitorWarning(RuntimeWarning):
    """A measurement failed, or is less exact than was asked. Training goes on."""


def _log_of(target: Any) -> Log | None:
    def prefixed(row: Row) -> Row:
        return {f"lossland/{key}": value for key, value in row.items()}

    if hasattr(target, "add_scalar"):
        return lambda row, step: [target.add_scalar(*item, step) for item in prefixed(row).items()]
    if hasattr(target, "log_metrics"):
        return lambda row, step: target.log_metrics(prefixed(row), step=step)
    if callable(getattr(target, "log", None)):
        return lambda row, step: target.log(prefixed(row), step=step)
    if target is None or callable(target):
        return target
    raise InputError(
        "log is a TensorBoard writer, a Weights & Biases run, or a function of a dict and a step, "
        f"not {type(target).__name__}"
    )


class Monitor:
    """Call step() after each optimizer.step(). Training is bit for bit what it would be without it.

    data: the samples to measure on, in any form that from_torch() takes. It is read once, now.
    optimizer: gives the trained parameters, the preconditioner and the stability limit.
    every: the steps between two measurements.
    log: a TensorBoard writer, a Weights & Biases run, a Lightning logger, or a function log(values, step).
    batch_size: that of training, for BatchNorm and the gradient noise. By default that of the data.
    tolerance: an eigenvalue's error is at most this share of the largest one in size.
    trace: also estimates the Hessian's trace. A number says from how many products.
    gradient_noise: also estimates the variance of a minibatch's gradient.
    llc: also estimates the local learning coefficient. A dict holds options of Land.llc().
    options: those of from_torch(), such as loss, closure, engine, samples and seed.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        optimizer: Any = None,
        *,
        every: int = 50,
        log: Any = None,
        batch_size: int | None = None,
        tolerance: float = 0.01,
        trace: bool | int = False,
        gradient_noise: bool = False,
        llc: bool | Mapping[str, Any] = False,
        **options: Any,
    ) -> None:
        for name, count in {"every": every, "batch_size": 1 if batch_size is None else batch_size}.items():
            if not isinstance(count, int | np.integer) or count < 1:
                raise InputError(f"{name} must be a whole number of at least 1, not {count!r}")
        if not 0 < tolerance < 1:
            raise InputError(f"tolerance must lie between 0 and 1, not {tolerance!r}")
        if not isinstance(trace, bool) and not (isinstance(trace, int) and trace >= 2):
            raise InputError(f"trace is True, False or a number of at least 2 products, not {trace!r}")
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise InputError(f"optimizer is a torch.optim.Optimizer, not {type(optimizer).__name__}")
        self.every = every
        # The steps so far. Set it when you continue a run.
        self.steps = 0
        self._optimizer, self._log = unwrapped(optimizer), _log_of(log)
        self._llc = dict(llc) if isinstance(llc, Mapping) else {} if llc else None
        if self._llc:
            values_of(self._llc, options_of("llc"), "llc")
        with same_random_numbers(data):
            self._follower = follower = Follower(model, data, batch_size, options)
        self._measures_noise = gradient_noise
        if gradient_noise and follower.batch_size >= follower.samples:
            raise InputError(
                "gradient_noise needs several minibatches. Give data in batches, or training's batch_size"
            )
        self._watch = _core.Watch(
            tolerance,
            _TRACE_PRODUCTS if trace is True else int(trace),
            follower.batch_size if gradient_noise else 0,
            options.get("seed") or 0,
        )
        self._callables = [options.get(key) for key in ("loss", "closure", "residuals")]
        self._settings = {"every": str(every), "tolerance": str(tolerance)}
        self._about_model: dict[str, Any] = {"name": type(follower.model).__name__}
        self._rows: list[Row] = []
        self._notes: list[str] = []

    def step(self) -> Row | None:
        """Counts one step of the optimiser. Returns the values if it measured them."""
        self.steps += 1
        return self.measure() if self.steps % self.every == 0 else None

    def measure(self) -> Row:
        """Measures now, and logs it. What cannot be measured is NaN, with a warning."""
        row = {"step": self.steps} | dict.fromkeys(_COLUMNS, math.nan) | {"converged": 0.0}
        try:
            with same_random_numbers(*self._follower.model.modules(), *self._callables):
                self._fill(row)
        except Exception as error:
            self._warn(f"the measurement at step {self.steps} failed", error)
        self._rows.append(row)
        values = {k: v for k, v in row.items() if k != "step" and k not in _NOT_LOGGED and math.isfinite(v)}
        if self._log and values:
            try:
                self._log(values, self.steps)
            except Exception as error:
                self._warn(f"logging step {self.steps} failed", error)
        return dict(row)

    def result(self) -> Result:
        """All measurements so far, as arrays such as step, loss, top and stability_limit."""
        keys = dict.fromkeys(["step", *_COLUMNS, *(key for row in self._rows for key in row)])
        columns = {key: np.array([row.get(key, math.nan) for row in self._rows], np.float64) for key in keys}
        converged = bool(columns.pop("converged", np.empty(0)).all())
        group = columns | {"step": columns["step"].astype(np.int64), "notes": self._notes}
        group["samples"] = self._about_model.get("samples", self._follower.samples)
        return Result(_core.monitor_finding(group, self._about_model, self._settings, converged))

    def _fill(self, row: Row) -> None:
        optimizer, model = self._optimizer, self._follower.model
        groups = optimizer.param_groups if optimizer else []
        optimized = [parameter for group in groups for parameter in group["params"]] if optimizer else None
        if not all(parameter.isfinite().all() for parameter in model.parameters() if parameter.requires_grad):
            raise InputError("the weights are not finite, so training has diverged")
        land = self._follower.now(optimized, self._measures_noise)
        stability, decay = Stability(), np.empty(0)
        if optimizer:
            row["lr"] = max(float(group.get("lr", math.nan)) for group in groups)
            parameters = [model.get_parameter(name) for name in land.shapes]
            stability, decay = stability_of(optimizer, parameters), decay_of(optimizer, parameters)
            if method_of(optimizer) is None:
                self._note(f"lossland knows no stability limit for this {type(optimizer).__name__}.")
        row["stability_limit"] = stability.limit

        watch, step = self._watch, self.steps
        values, self._watch = land._with_problem(
            lambda problem: watch.measure(problem, stability.preconditioner, decay, step)
        )
        about = land._with_problem(_core.describe_problem)
        row |= values
        has_dropout = about.pop("has_dropout")
        self._about_model |= about | {"engine": land.engine}
        if has_dropout:
            self._note("The loss and its curvature were measured with dropout off.")
        if math.isnan(row["top"]):
            raise InputError("the loss or its derivatives are not finite")
        if not row["converged"]:
            warnings.warn(
                f"an eigenvalue at step {step} did not reach the tolerance. The result has its residual",
                MonitorWarning,
                stacklevel=4,
            )
        if self._llc is not None:
            row |= self._learning_coefficient(land, self._llc)

    @staticmethod
    def _learning_coefficient(land: Land, options: dict[str, Any]) -> Row:
        with warnings.catch_warnings():
            # Chains usually sink early in training, where the weights are at no minimum.
            warnings.simplefilter("ignore", NotConvergedWarning)
            found = land.llc(**options, progress=False)
        # Estimates are comparable only under the same localisation, which is otherwise chosen anew.
        options.setdefault("localization", found.localization)
        values = {key: math.nan if found[key] is None else found[key] for key in ("llc", "llc_error")}
        return values | {"llc_converged": float(found.converged)}

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.append(note)

    def _warn(self, what: str, error: Exception) -> None:
        cause = error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        warnings.warn(f"{what}: {cause}", MonitorWarning, stacklevel=4)
