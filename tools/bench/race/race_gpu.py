"""Checks both of lossland's routes to a GPU against PyTorch, and races them against it.

It needs PyTorch. Without a GPU, the native route runs on OpenCL and the rest on the CPU, with few samples.
Each contender has a process for each model. Those compile side by side, and are then timed in turn.
"""

import argparse
import copy
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import lossland
import torch
from race_models import MODELS, Attention, Entry, LanguageModel, transformer
from torch import Tensor, nn

SMALL_GPT2 = Entry(
    lambda: [LanguageModel(2048, 64, 128, nn.Sequential(*transformer(4, 4, 128, causal=True)))],
    64,
    24,
    (64,),
    2048,
)
ENTRIES = {"lenet": MODELS["lenet"], "resnet20": MODELS["resnet20"], "gpt2-small": SMALL_GPT2}
# In the order in which they start, so that a slow compiler takes no time from the others.
CONTENDERS = ["native engine", "torch engine", "eager PyTorch", "compiled PyTorch"]
TOLERANCES = {"loss": 1e-4, "product": 2e-3}

# It returns how many results it made.
Work = Callable[[], int]
# The errors against PyTorch, and for each job the ways to do it, of which the fastest counts.
Prepared = tuple[dict[str, float], dict[str, list[Work]]]


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())


class Course:
    """A seeded model with its data, on PyTorch's device."""

    def __init__(self, entry: Entry, samples: int, device: str) -> None:
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True
        self.model = nn.Sequential(*entry.layers()).eval().to(device)
        for layer in self.model.modules():
            if isinstance(layer, Attention):
                layer.fused = False
        shape, is_text = (samples, *entry.shape), len(entry.shape) == 1
        self.x = (torch.randint(entry.classes, shape) if is_text else torch.randn(shape)).to(device)
        self.y = torch.randint(entry.classes, shape if is_text else (samples,)).to(device)
        self.weights = {name: w.detach() for name, w in self.model.named_parameters()}
        self.vector = {name: torch.randn(w.shape).to(w) for name, w in self.weights.items()}

    def loss(self, weights: dict[str, Tensor]) -> Tensor:
        return mean_loss(torch.func.functional_call(self.model, weights, self.x), self.y)

    def slice_point(self) -> Tensor:
        return self.loss({name: w + 0.01 * self.vector[name] for name, w in self.weights.items()})

    def product(self) -> dict[str, Tensor]:
        return dict(torch.func.jvp(torch.func.grad(self.loss), (self.weights,), (self.vector,))[1])


def flat(tensors: dict[str, Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors.values()]).cpu().double()


def seconds_each(work: Work) -> float:
    best, end = float("inf"), time.perf_counter() + 0.5
    for call in range(20):
        start = time.perf_counter()
        if call > 1 and start > end:
            break
        count = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        best = min(best, (time.perf_counter() - start) / count)
    return best


def as_cuda_graph(function: Callable[[], object]) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function()
    return graph.replay


def prepare_pytorch(course: Course, compiled: bool, repeats: int) -> Prepared:
    point, product = course.slice_point, course.product
    if compiled:
        point, product = torch.compile(point, dynamic=False), torch.compile(product, dynamic=False)
    else:
        # The gradient's graph is built once, as lossland keeps its activations.
        leaves = {name: w.clone().requires_grad_() for name, w in course.weights.items()}
        inputs, vector = list(leaves.values()), list(course.vector.values())
        gradient = torch.autograd.grad(course.loss(leaves), inputs, create_graph=True)

        def product() -> dict[str, Tensor]:
            return dict(zip(leaves, torch.autograd.grad(gradient, inputs, vector, True), strict=True))

    def repeated(function: Callable[[], object]) -> Work:
        return lambda: len([function() is None for _ in range(repeats)])

    def ways(function: Callable[[], object]) -> list[Work]:
        repeated(function)()
        is_recorded = compiled and torch.cuda.is_available()
        return [repeated(function), *([repeated(as_cuda_graph(function))] if is_recorded else [])]

    return {}, {"point": ways(point), "hessian": ways(product)}


def prepare_lossland(course: Course, device: str | None, repeats: int) -> Prepared:
    """The times are those of whole commands, with their set-up and the eigensolver's own work."""
    model, data = course.model, (course.x, course.y)
    if device:
        cpu_data = tuple(tensor.cpu() for tensor in data)
        land = lossland.from_torch(
            copy.deepcopy(model).cpu(), cpu_data, loss="cross-entropy", engine="native", device=device
        )
    else:
        land = lossland.from_torch(
            model, data, loss="cross-entropy", engine="torch", batch_size=len(course.x)
        )
    warnings.simplefilter("ignore", lossland.NotConvergedWarning)
    # land.hessian() would need SciPy, which the machine may lack.
    hessian = land._with_problem(lambda problem: problem.curvature(0))
    found = torch.from_numpy(land._compute(lambda _: hessian.multiply(flat(course.vector).numpy()))).flatten()
    product = flat(course.product())

    def points() -> int:
        land.slice(x=(-1, 1, repeats), y=(-1, 1, repeats), progress=False)
        return repeats**2

    def products() -> int:
        return int(land.spectrum(top=2, tolerance=1e-7, max_products=4 * repeats, progress=False).products)

    errors = {
        "loss": abs(land.loss() / float(course.loss(course.weights)) - 1),
        "product": float((found - product).norm() / product.norm()),
    }
    for work in (points, products):
        work()
    return errors, {"point": [points], "hessian": [products]}


def contend(model: str, contender: str, options: argparse.Namespace, judge: Connection) -> None:
    """Sends its errors, waits for its turn, and sends its times. A text says why there are none."""
    warnings.simplefilter("ignore", FutureWarning)
    has_gpu = torch.cuda.is_available()
    samples, repeats = (ENTRIES[model].samples, 21) if has_gpu else (2, 3)
    try:
        course = Course(ENTRIES[model], options.samples or samples, "cuda" if has_gpu else "cpu")
        if contender.endswith("PyTorch"):
            errors, jobs = prepare_pytorch(course, contender.startswith("compiled"), repeats)
        else:
            errors, jobs = prepare_lossland(
                course, options.device if contender == "native engine" else None, repeats
            )
        judge.send(errors)
        judge.recv()
        judge.send({job: min(map(seconds_each, ways)) for job, ways in jobs.items()})
    except Exception as error:
        judge.send(f"failed: {' '.join(str(error).split())[:300]}")


def race(contender: str, options: argparse.Namespace, end: float) -> dict[str, Any]:
    """For each model, its figures or a text that says why there are none."""
    context = multiprocessing.get_context("spawn")
    lines, processes = {}, {}
    for model in options.models:
        lines[model], far_end = context.Pipe()
        processes[model] = context.Process(target=contend, args=(model, contender, options, far_end))
        processes[model].start()
        far_end.close()

    def answer(model: str, patience: float) -> Any:
        try:
            if lines[model].poll(max(patience, 0)):
                return lines[model].recv()
        except EOFError:
            return "failed: its process ended"
        processes[model].kill()
        return "not finished in time"

    figures = {model: answer(model, end - time.monotonic()) for model in options.models}
    for model, errors in figures.items():
        if not isinstance(errors, str):
            lines[model].send("go")
            times = answer(model, max(end - time.monotonic(), 10))
            figures[model] = times if isinstance(times, str) else errors | times
        processes[model].join()
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "opencl")
    parser.add_argument("--models", nargs="+", choices=ENTRIES, default=list(ENTRIES))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--samples", type=int, help="by default a number that suits the model")
    parser.add_argument("--minutes", type=float, default=9, help="for all contenders together")
    options = parser.parse_args()

    end, failures = time.monotonic() + 60 * options.minutes, 0
    place = torch.cuda.get_device_name() if torch.cuda.is_available() else "the CPU"
    print(f"PyTorch {torch.__version__} on {place}, the native engine on {options.device}")
    print(f"Devices: {lossland.devices()}")
    print(f"{'contender':17} {'model':11} {'ms/point':>9} {'ms/product':>11}  errors against PyTorch")
    runs = ((each, *run) for each in options.contenders for run in race(each, options, end).items())
    for contender, model, figures in runs:
        if isinstance(figures, str):
            text, is_right = figures, contender.endswith("PyTorch")
        else:
            errors = {key: figures[key] for key in TOLERANCES if key in figures}
            is_right = all(error <= TOLERANCES[key] for key, error in errors.items())
            text = f"{1e3 * figures['point']:9.3f} {1e3 * figures['hessian']:11.3f}  "
            text += ", ".join(f"{key} {error:.1e}" for key, error in errors.items()) + " WRONG" * (
                not is_right
            )
        failures += not is_right
        print(f"{contender:17} {model:11} {text}", flush=True)
    print(f"{failures} of lossland's checks failed." if failures else "All of lossland's checks passed.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
