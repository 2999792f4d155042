"""A landscape at a point, and the commands that analyse it."""

import os
import reprlib
import tempfile
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np

from . import _core, _threads
from ._arrays import Array, by_name, host_array, joined
from ._checkpoints import TORCH_SUFFIXES, checkpoint_files, is_path, read_torch_file, state_dict_of
from ._core import InputError
from ._options import Values, command, in_keywords, options_of, values_of
from ._result import Result
from ._trial import try_first

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

T = TypeVar("T")
Weights = dict[str, Array]
_MATRICES = ["hessian", "gauss-newton", "empirical-fisher"]


class NotConvergedWarning(RuntimeWarning):
    """Where the command line would exit with status 3."""


@dataclass
class Source:
    """What a landscape was opened from. Its variants at other weights share it."""

    values: Values
    subject: _core.Subject = field(default_factory=_core.Subject)
    engine: str = "native"
    engine_note: str = ""
    # A command line could not repeat its results.
    in_memory: bool = False
    dispatcher: _threads.Dispatcher | None = None
    # For a PyTorch module: all of the model's tensors, from the present ones, a state dict and its name.
    match_weights: Callable[[Weights, Mapping[str, Any], str], Weights] | None = None
    # For a module whose export lacks what it does in training mode: the torch engine at the given weights.
    for_training: Callable[[Weights], "Land"] | None = None
    # For functions: the source at another point.
    moved: Callable[[Any], "Source"] | None = None
    # Holds the model's file for as long as it is needed.
    folder: tempfile.TemporaryDirectory[str] | None = None
    _problems: dict[str, _core.Problem] = field(default_factory=dict, init=False)

    def problem(self, job: _core.Job, name: str) -> _core.Problem:
        """Keeps the first problem and the latest, since each holds its data and compiled graphs."""
        key = repr(job.problem_values()) + ("" if self.has_landscape or name == "info" else name)
        if (problem := self._problems.get(key)) is None:
            try_first(text for texts in job.problem_values().values() for text in texts)
            problem = job.load(self.subject)
            self._problems = dict([*list(self._problems.items())[:1], (key, problem)])
        return problem

    @property
    def has_landscape(self) -> bool:
        return "data" in self.values or "function" in self.values


class Land:
    """A loss landscape at one point. Immutable: later changes to the model or the data do not reach it.

    Make one with from_torch(), from_keras(), load(), from_formula() or from_functions().
    """

    def __init__(self, source: Source, weights: Weights | None = None) -> None:
        self._source = source
        self._weights = weights
        self._moved: tuple[_core.Problem, _core.Problem] | None = None
        self._first = "evaluate" if source.has_landscape else "info"
        self._shapes = self._with_problem(lambda problem: problem.shapes(), self._first)

    @property
    def engine(self) -> str:
        """What computes the loss: "native", "torch" or "functions"."""
        return self._source.engine

    @property
    def engine_note(self) -> str:
        """Why from_torch() did not choose the native engine, if it had the choice."""
        return self._source.engine_note

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The parameters, in the order in which flat vectors hold them."""
        return dict(self._shapes)

    @property
    def point(self) -> Array:
        """The parameters as a flat vector."""
        return self._with_problem(lambda problem: problem.point(), self._first)

    def by_name(self, vector: Any) -> dict[str, Array]:
        """A flat vector as one array per parameter."""
        flat = host_array(vector, copy=False)
        if flat.shape != (self._size,):
            raise InputError(f"expected a vector of {self._size} numbers, not the shape {flat.shape}")
        return by_name(flat, self._shapes)

    def loss(self) -> float:
        return self._with_problem(lambda problem: problem.loss())

    def gradient(self) -> dict[str, Array]:
        self._refuse_manifold("gradient")
        return self.by_name(self._with_problem(lambda problem: problem.gradient()[1]))

    def hessian(
        self, matrix: Literal["hessian", "gauss-newton", "empirical-fisher"] = "hessian"
    ) -> "LinearOperator":
        """The curvature at this point, for SciPy's solvers. by_name() splits its vectors."""
        from scipy.sparse.linalg import LinearOperator

        self._refuse_manifold("hessian")
        if matrix not in _MATRICES:
            raise InputError(f"matrix is one of {', '.join(_MATRICES)}; not {matrix!r}")
        if matrix != "hessian" and "function" in self._source.values:
            raise InputError(f"the {matrix} matrix needs a model and data; a function has only its Hessian")
        curvature = self._with_problem(lambda problem: problem.curvature(_MATRICES.index(matrix)))

        def times(columns: Any) -> Array:
            if np.iscomplexobj(columns):
                return times(columns.real) + 1j * times(columns.imag)
            rows = np.array(np.transpose(columns), dtype=np.float64, order="C")
            products = _threads.run(lambda _: curvature.multiply(rows), self._source.dispatcher)
            return products.reshape(rows.shape).T

        shape = (self._size, self._size)
        return LinearOperator(
            shape, matvec=times, rmatvec=times, matmat=times, rmatmat=times, dtype=np.float64
        )

    def at(self, weights: Any) -> "Land":
        """The same landscape at other weights, without exporting again.

        Takes a state dict, a module, the path of a checkpoint, a result that has weights, or a flat vector.
        For a formula or functions, it takes a point.
        """
        if self._source.moved:
            return Land(self._source.moved(weights))
        return Land(self._source, self._weights_from(weights))

    @command
    def analyze(self, **options: Any) -> Result:
        return self._run("analyze", options)

    @command
    def info(self, **options: Any) -> Result:
        return self._run("info", options)

    @command
    def evaluate(self, **options: Any) -> Result:
        return self._run("evaluate", options)

    @command
    def train(self, **options: Any) -> Result:
        return self._run("train", options)

    @command
    def slice(self, **options: Any) -> Result:
        return self._run("slice", options)

    @command
    def spectrum(self, **options: Any) -> Result:
        return self._run("spectrum", options)

    @command
    def sharpness(self, **options: Any) -> Result:
        return self._run("sharpness", options)

    @command
    def optimize(self, **options: Any) -> Result:
        return self._run("optimize", options)

    @command
    def classify(self, **options: Any) -> Result:
        return self._run("classify", options)

    @command
    def dimension(self, **options: Any) -> Result:
        return self._run("dimension", options)

    @command
    def convert(self, **options: Any) -> Result:
        return self._run("convert", options)

    def __repr__(self) -> str:
        name = (self._source.values.get("model") or self._source.values["function"])[0]
        shown = Path(name).name if self._source.folder else name
        return f"<Land of {shown}: {self._size:,} parameters, {self.engine} engine>"

    @property
    def _size(self) -> int:
        return sum(int(np.prod(shape)) for shape in self._shapes.values())

    def _refuse_manifold(self, method: str) -> None:
        if self._source.values.get("manifold"):
            raise InputError(
                f"{method}() knows no manifold. Give `manifold` to the commands that need it instead"
            )

    def _problem(self, job: _core.Job, name: str) -> _core.Problem:
        problem = self._source.problem(job, name)
        if self._weights is None:
            return problem
        if (moved := self._moved) is None or moved[0] is not problem:
            moved = self._moved = problem, problem.at_model(problem.model().with_weights(self._weights))
        return moved[1]

    def _with_problem(self, work: Callable[[_core.Problem], T], name: str = "evaluate") -> T:
        source = self._source
        return _threads.run(
            lambda _: work(self._problem(_core.Job(name, source.values), name)), source.dispatcher
        )

    def _tensors(self, move: Callable[[_core.Problem], _core.Problem] = lambda problem: problem) -> Weights:
        model = self._with_problem(lambda problem: move(problem).model(), self._first)
        return {name: values for name, _, values in model.tensors()}

    def _weights_from(self, given: Any) -> Weights:
        match, name = self._source.match_weights, "the given state dict"
        if isinstance(given, Result):
            given = given.weights
        elif is_path(given):
            name = os.fspath(given)
            try_first([name])
            if Path(name).suffix in TORCH_SUFFIXES:
                given = read_torch_file(Path(name))
            elif match:
                given = _core.read_weights(name)
            else:
                return self._tensors(lambda problem: problem.at_file(name))
        elif hasattr(given, "save_weights"):
            with tempfile.TemporaryDirectory() as folder:
                given.save_weights(file := Path(folder, "model.weights.h5"))
                return self._weights_from(file)
        elif hasattr(given, "shape"):
            return self._tensors(lambda problem: problem.at(joined([given])))
        state = state_dict_of(given, name)
        if match:
            return match(self._tensors(), state, name)
        return {key: host_array(values) for key, values in state.items()}

    def _as_files(self, given: Any, folder: Path) -> list[Path]:
        """Checkpoints as files that the commands read. Those that are written keep their names' stems."""
        files: list[Path] = []
        for item in given if isinstance(given, list | tuple) else [given]:
            inside = checkpoint_files(Path(item)) if is_path(item) and Path(item).is_dir() else []
            for one in inside or [item]:
                if is_path(one) and not self._source.match_weights and Path(one).suffix not in TORCH_SUFFIXES:
                    files.append(Path(one))
                    continue
                stem = Path(one).stem if is_path(one) else f"weights-{len(files)}"
                while (folder / f"{stem}.npz").exists():
                    stem += "+"
                files.append(folder / f"{stem}.npz")
                weights: dict[str, Any] = self._weights_from(one)
                np.savez(files[-1], **weights)
        return files

    def _run(self, name: str, keywords: dict[str, Any]) -> Result:
        if self._source.for_training and _trains(name, keywords):
            return self._source.for_training(self._tensors())._run(name, keywords)
        line = _threads.ProgressLine() if keywords.pop("progress", True) else None
        source, given = self._source, dict(keywords)
        for key in ("save_model", "checkpoints"):
            if given.get(key) is not None and self.engine != "native":
                raise InputError(f"`{key}` writes model files, which only the native engine can")
        with tempfile.TemporaryDirectory(prefix="lossland-") as folder:
            for key in ("to", "trajectory"):
                if key in options_of(name) and given.get(key) is not None and not source.moved:
                    given[key] = self._as_files(given[key], Path(folder))
            if isinstance(given.get("directions"), Result):
                given["directions"] = given["directions"].save(Path(folder, "directions.h5"))
            in_memory = source.in_memory or self._weights is not None or any(Path(folder).iterdir())
            values = source.values | values_of(given, options_of(name), name)
            try_first(text for key in given for text in values.get(key.replace("_", "-"), []))
            try:
                job = _core.Job(name, values)
            except InputError as error:
                raise InputError(in_keywords(str(error))) from None

            def work(errands: _threads.Errands) -> _core.Finding:
                def write(text: str) -> None:
                    if line:
                        errands.post(lambda: line.write(text))

                return job.run(self._problem(job, name), write, line.columns if line else 0)

            finding = _threads.run(work, source.dispatcher, job.stop)
        if name == "analyze":
            keywords["plan"] = finding.content()["analyze"]["plan"]
        finding.set_origin(self.engine, _call_text(name, keywords) if in_memory else None)
        result = Result(finding)
        if not result.converged:
            warnings.warn(f"{name} did not converge:\n{result.summary}", NotConvergedWarning, stacklevel=3)
        return result


def _trains(name: str, keywords: Mapping[str, Any]) -> bool:
    parts = str(keywords.get("plan", ""))
    return name in ("train", "dimension") or bool(keywords.get("dimension")) or "dimension" in parts


def _call_text(name: str, keywords: Mapping[str, Any]) -> str:
    short = reprlib.Repr()
    short.maxstring, short.maxother, short.maxlist, short.maxtuple, short.maxlevel = 500, 80, 50, 50, 1
    return f"land.{name}({', '.join(f'{key}={short.repr(value)}' for key, value in keywords.items())})"
