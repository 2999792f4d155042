"""Reports as Python objects."""

import base64
import functools
import html
import io
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import _core
from ._arrays import Array, by_name
from ._core import InputError
from ._options import in_keywords
from ._trial import try_first

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FilePath = str | os.PathLike[str]


class Group(Mapping[str, Any]):
    """A part of a report. Its entries are attributes too, and its arrays are read-only."""

    def __init__(self, entries: dict[str, Any]) -> None:
        self._entries = entries

    def __getitem__(self, key: str) -> Any:
        if callable(value := self._entries[key]):
            value = self._entries[key] = value()
        if key in ("top_vectors", "bottom_vectors") and "tensor_shapes" in self._entries:
            shapes = {
                name: [] if shape == "scalar" else [int(extent) for extent in shape.split("x")]
                for name, shape in zip(self["tensors"], self["tensor_shapes"], strict=True)
            }
            return [by_name(row, shapes) for row in value]
        if isinstance(value, list):
            return [Group(item) if isinstance(item, dict) else item for item in value]
        return Group(value) if isinstance(value, dict) else value

    def __getattr__(self, key: str) -> Any:
        if key.startswith("_"):
            raise AttributeError(key)
        if key not in self._entries and key in ("top_vectors", "bottom_vectors") and "top" in self._entries:
            raise AttributeError(f"a large model's result has {key} only if you give vectors=True")
        if key not in self._entries:
            raise AttributeError(f"this result has no {key!r}, only {', '.join(self._entries)}")
        return self[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._entries]

    def __repr__(self) -> str:
        return f"<Group of {', '.join(self._entries)}>"


class Result(Group):
    """What a command found: the entries of its group in the report, then those of the report's root."""

    def __init__(
        self,
        finding: _core.Finding,
        as_state_dict: Callable[[dict[str, Array]], dict[str, Any]] | None = None,
    ) -> None:
        self._as_state_dict = as_state_dict
        self._finding, self._record, content = finding, finding.record(), finding.content()
        self._weights = content.pop("weights", None)
        for key in ("xdirection", "ydirection"):
            # A large model's random direction is drawn again when it is first asked for.
            if content.pop(f"{key}_seed", None):
                content[key] = functools.partial(finding.direction, key)
        own = content.pop(self.command, {})
        super().__init__(own | {key: value for key, value in content.items() if key not in own})

    @property
    def command(self) -> str:
        return self._record["command"]

    @property
    def summary(self) -> str:
        """What the command line would print."""
        return in_keywords(self._record["summary"])

    @property
    def converged(self) -> bool:
        return self._record["converged"]

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._record["settings"])

    @property
    def engine(self) -> str:
        """What computed the loss: "native", "torch" or "functions"."""
        return self._entries["model"].get("engine", "native")

    @property
    def weights(self) -> dict[str, Array]:
        """Every tensor of the model that a method such as train(), align() or merge() made."""
        if model := self._finding.model():
            return {name: values for name, _, values in model.tensors()}
        if self._weights is None:
            raise AttributeError("weights")
        return dict(self._weights)

    def state_dict(self) -> dict[str, Any]:
        """The weights as PyTorch's tensors. After from_torch(), the module's load_state_dict() takes them."""
        if self._as_state_dict:
            return self._as_state_dict(self.weights)
        import torch

        return {name: torch.tensor(values) for name, values in self.weights.items()}

    @property
    def figures(self) -> list[str]:
        """The names that plot() takes."""
        return [figure["name"] for figure in self._finding.figures()]

    def to_json(self) -> dict[str, Any]:
        """What the command line prints with --json."""
        return json.loads(self._finding.json())

    def plot(self, figure: str | None = None, *, ax: "Axes | None" = None, panel: int = 0) -> "Axes":
        """Draws a figure, by default the first, and returns the axes of one of its panels.

        With `ax`, only that panel is drawn, there. A surface or a sphere needs 3D axes.
        """
        from matplotlib import pyplot

        from ._draw import draw_figure, draw_panel

        description = self._figure(figure)
        if ax is None:
            return draw_figure(description, pyplot.figure())[panel]
        return draw_panel(description["panels"][panel], ax)

    def save(self, path: FilePath, figure: str | None = None) -> Path:
        """Writes the report (.h5), its page (.html) or one figure (.png, .svg, .pdf).

        It replaces an earlier report or figure, but no other file.
        """
        file = Path(path)
        try_first([str(file)])
        if file.suffix.lower() in (".h5", ".hdf5"):
            self._finding.save(str(file))
        elif file.suffix.lower() == ".html":
            self._finding.save_figure(str(file), self._finding.page())
        elif file.suffix.lower() in (".png", ".svg", ".pdf"):
            self._finding.save_figure(str(file), _picture(self._figure(figure), file.suffix.lower()[1:], 200))
        else:
            raise InputError(
                f"cannot tell a format from the name {file}. End it in .h5, .html, .png, .svg or .pdf"
            )
        return file

    def _figure(self, name: str | None) -> dict[str, Any]:
        for figure in self._finding.figures():
            if name in (None, figure["name"]):
                return figure
        names = ", ".join(self.figures)
        raise InputError(
            f"there is no figure {name!r}, only {names}" if names else "there is nothing to draw"
        )

    def __repr__(self) -> str:
        return f"{self.summary}({self.engine} engine)"

    def _repr_html_(self) -> str:
        parts = [f"<pre>{html.escape(repr(self))}</pre>"]
        for figure in self._finding.figures():
            data = base64.b64encode(_picture(figure, "png", 90)).decode()
            parts.append(f'<img src="data:image/png;base64,{data}" alt="{html.escape(figure["caption"])}">')
        return "".join(parts)


def _picture(description: dict[str, Any], kind: str, dpi: int) -> bytes:
    from matplotlib.figure import Figure

    from ._draw import draw_figure

    figure, picture = Figure(), io.BytesIO()
    draw_figure(description, figure)
    figure.savefig(picture, format=kind, dpi=dpi)
    return picture.getvalue()


def open_report(path: FilePath) -> Result:
    """A report that a command or save() wrote."""
    try_first([os.fspath(path)])
    return Result(_core.Finding.read(os.fspath(path)))
