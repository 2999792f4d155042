"""PyTorch and ONNX Runtime at their best."""

import math
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from race_course import POINT, SUBSPACE, Course, use_fused_attention
from race_timing import Way, Work
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

Batches = list[tuple[Tensor, Tensor]]
PADDED_SUBSPACE = 1 << (SUBSPACE - 1).bit_length()


def mean_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return cross_entropy(logits.flatten(0, -2), labels.flatten())


def hadamard(order: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < order:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix


def fastfood(size: int, as_array: Callable[[Tensor], Any]) -> Callable[[Any], Any]:
    """Stacked blocks H G Pi H B, as lossland has them. A Hadamard transform is two small matrix products."""
    side = math.isqrt(PADDED_SUBSPACE)
    block, h = side * side, as_array(hadamard(side))
    blocks = math.ceil(size / block)
    signs, order = as_array(torch.randn(block).sign()), as_array(torch.randperm(block))
    normals = as_array(torch.randn(blocks, block) / math.sqrt(block * size))

    def lift(z: Any) -> Any:
        mixed = (h @ (signs * z).reshape(side, side) @ h).reshape(block)[order]
        return (h @ (normals * mixed).reshape(blocks, side, side) @ h).reshape(-1)[:size]

    return lift


def mover(course: Course, model: nn.Module) -> Callable[[], None]:
    """Moves the model's weights to POINT."""
    x, y = course.directions()
    parts = [(w.detach(), w.detach().clone(), x[name], y[name]) for name, w in model.named_parameters()]

    def move() -> None:
        for w, origin, along_x, along_y in parts:
            torch.add(origin, along_x, alpha=POINT[0], out=w).add_(along_y, alpha=POINT[1])

    return move


def slice_point(course: Course, model: nn.Module, batches: Batches, compiled: bool) -> Work:
    move, forward = mover(course, model), torch.compile(model, dynamic=False) if compiled else model
    # A trial on some of the samples would feel the move too much.
    is_whole = sum(len(y) for _, y in batches) == course.entry.samples

    def work() -> float:
        with torch.no_grad():
            if is_whole:
                move()
            return sum(float(mean_loss(forward(x), y)) for x, y in batches) / len(batches)

    return work


def hessian_product(course: Course, model: nn.Module, batches: Batches) -> Work:
    """Double backward over gradient graphs that are built once."""
    use_fused_attention(model, False)
    weights, flat = list(model.parameters()), course.vector()
    vector = [torch.empty_like(w).copy_(flat.pop(name).view(w.shape)) for name, w in model.named_parameters()]
    losses = (mean_loss(model(x), y) / len(batches) for x, y in batches)
    gradients = [torch.autograd.grad(loss, weights, create_graph=True) for loss in losses]

    def work() -> Any:
        product = torch.autograd.grad(gradients[0], weights, vector, retain_graph=True)
        for gradient in gradients[1:]:
            torch._foreach_add_(product, torch.autograd.grad(gradient, weights, vector, retain_graph=True))
        return product, vector

    return work


def quadratic_form(result: Any) -> float:
    return sum(float((product * v).sum(dtype=torch.float64)) for product, v in zip(*result, strict=True))


def training_step(course: Course, model: nn.Module, batches: Batches, compiled: bool, subspace: bool) -> Work:
    start = {name: w.detach() for name, w in model.train().named_parameters()}
    sizes = [w.numel() for w in start.values()]
    lift = fastfood(sum(sizes) if subspace else 1, course.in_precision)
    z = nn.Parameter(course.in_precision(torch.zeros(PADDED_SUBSPACE)))

    def loss_of(x: Tensor, y: Tensor) -> Tensor:
        if not subspace:
            return mean_loss(model(x), y)
        steps = zip(start.items(), lift(z).split(sizes), strict=True)
        moved = {name: w + step.view(w.shape) for (name, w), step in steps}
        return mean_loss(torch.func.functional_call(model, moved, x), y)

    forward = torch.compile(loss_of, dynamic=False) if compiled else loss_of
    optimizer = torch.optim.Adam([z] if subspace else model.parameters(), fused=True)

    def work() -> float:
        optimizer.zero_grad()
        loss = forward(*batches[0])
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return work


def torch_ways(course: Course, job: str, sizes: list[int], compiled: bool) -> list[Way]:
    torch.set_num_threads(len(os.sched_getaffinity(0)))

    def prepare(layout: str, size: int, count: int) -> Work:
        torch.backends.mkldnn.enabled = layout != "no oneDNN"
        model, (inputs, labels) = course.new_model(), course.data
        if layout == "channels-last":
            model = model.to(memory_format=torch.channels_last)
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        batches = list(zip(inputs[:count].split(size), labels[:count].split(size), strict=True))
        if job == "slice":
            return slice_point(course, model, batches, compiled)
        if job == "hessian":
            return hessian_product(course, model, batches)
        return training_step(course, model, batches, compiled, job == "subspace")

    # The compiler chooses its own layouts, and has no double backward.
    if compiled:
        return [] if job == "hessian" else [Way("", sizes, partial(prepare, ""), compiles=True)]
    with torch.device("meta"):
        kinds = {type(module) for module in course.new_model().modules()}
    layouts = ["channels-last"] * (nn.Conv2d in kinds) + [""] + ["no oneDNN"] * (nn.LSTM in kinds)
    figure = quadratic_form if job == "hessian" else float
    return [Way(layout, sizes, partial(prepare, layout), figure) for layout in layouts]


def onnxruntime_session(file: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(file, options)


def onnxruntime_ways(course: Course, job: str) -> list[Way]:
    """Forward passes with constant weights. Neither the session for each point nor the loss is charged."""
    if job != "slice":
        return []
    torch.set_num_threads(1)
    (inputs, labels), file = course.data, course.folder / f"folded{'64' * course.float64}.onnx"
    if not file.exists():
        model, names = course.new_model(), {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
        mover(course, model)()
        torch.onnx.export(model, (inputs[:1],), file.with_suffix(".part"), dynamo=False, **names)
        file.with_suffix(".part").rename(file)
    session = onnxruntime_session(file)

    def prepare(size: int, count: int) -> Work:
        feeds = [{"x": x.numpy()} for x in inputs[:count].split(size)]
        return lambda: [session.run(None, feed)[0] for feed in feeds]

    def loss(logits: list[Any]) -> float:
        return float(mean_loss(torch.from_numpy(np.concatenate(logits)), labels))

    return [Way("", [course.batch_sizes[0] // 4, *course.batch_sizes], prepare, loss)]
