"""The Matplotlib renderer. Ranges, ticks and colours come fitted, as for every other format."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cbook import normalize_kwargs
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, is_color_like
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator
from PIL import Image

from ._core import InputError

Description = dict[str, Any]

_GREY = "#7d8590"
_CURVES = ("line", "joined_points")
# In milliseconds.
_FRAME, _LAST_FRAME = 100, 1000


class Drawing:
    """One figure in one look. `style` goes to the main series of each run."""

    def __init__(
        self,
        description: Description,
        size: float | Sequence[float] | None = None,
        font_size: float | None = None,
        cmap: Any = None,
        **style: Any,
    ) -> None:
        self._description, self._size = description, np.atleast_1d([] if size is None else size)
        self._font_size = font_size or matplotlib.rcParams["font.size"]
        self._cmap = matplotlib.colormaps.get_cmap(cmap or "viridis")
        self._style = normalize_kwargs(style, Line2D)
        # The lines that an animation cuts short, with their points and the step of each.
        self._timed: list[tuple[Any, Any, Any]] = []

    def fill(self, figure: Any) -> list[Any]:
        """Draws every panel, with the legend and the notes below them all."""
        panels, columns = self._description["panels"], self._description["columns"]
        rows = math.ceil(len(panels) / columns)
        width = self._size[0] if len(self._size) else 5.6 * columns
        figure.set_size_inches(width, self._size[1] if len(self._size) > 1 else 0.75 * width / columns * rows)
        figure.set_layout_engine("constrained")
        with matplotlib.rc_context({"font.size": self._font_size}):
            # A figure of a given size is for a paper, which has a caption in place of a title.
            title = self._description["given_title"]
            if title or (title is None and not len(self._size)):
                figure.suptitle(self._wrapped(self._description["title"], width / 1.2))
            axes = [
                figure.add_subplot(rows, columns, i + 1, projection=None if panel["view"] == "flat" else "3d")
                for i, panel in enumerate(panels)
            ]
            for panel, ax in zip(panels, axes, strict=True):
                self._draw_panel(panel, ax, width / columns)
            self._add_footer(figure, axes, grows=len(self._size) < 2)
        return axes

    def add_to(self, ax: Any) -> Any:
        """Draws the first panel, with the legend between the axes and their title."""
        panel = self._description["panels"][0]
        if (panel["view"] == "flat") == (ax.name == "3d"):
            raise InputError(
                "this panel needs " + ("flat axes" if ax.name == "3d" else 'axes with projection="3d"')
            )
        if len(self._size):
            raise InputError("`size` is for a new figure. With `ax`, give the size to that figure")
        with matplotlib.rc_context({"font.size": self._font_size}):
            title = _plain(self._description["given_title"] or panel["title"]) or ax.get_title()
            self._draw_panel(panel, ax, ax.bbox.width / ax.figure.dpi + 0.5)
            legend = _add_legend(ax, [ax], (0.5, 1))
            height = 72 * legend.get_window_extent().height / ax.figure.dpi if legend else 0
            ax.set_title(title, fontsize="medium", pad=6 + height)
        return ax

    def picture(self, kind: str, dpi: float | None) -> bytes:
        figure, file = (
            Figure(dpi=dpi or (140 if kind == "gif" else 300 if len(self._size) else 200)),
            io.BytesIO(),
        )
        canvas = FigureCanvasAgg(figure)
        axes = self.fill(figure)
        if kind != "gif":
            # Journals refuse the Type 3 fonts that Matplotlib embeds by default.
            with matplotlib.rc_context({"pdf.fonttype": 42}):
                figure.savefig(file, format=kind, dpi="figure")
            return file.getvalue()
        frames = []
        for step in self._description["moments"]:
            axes[0].set_title(f"step {step:,.0f}", loc="right", fontsize=self._font_size)
            self._go_to(step)
            canvas.draw()
            figure.set_layout_engine("none")
            frames.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
        # One palette keeps the colours from flickering.
        palette = frames[-1].quantize(method=Image.Quantize.FASTOCTREE)
        first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
        durations = [_FRAME] * len(rest) + [_LAST_FRAME]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0)
        return file.getvalue()

    def _go_to(self, step: float) -> None:
        for line, points, time in self._timed:
            so_far = points[time <= step]
            (line.set_data_3d if points.shape[1] == 3 else line.set_data)(*so_far.T)
            line.set(marker="o", markersize=6, markevery=[-1] if len(so_far) else None)

    def _wrapped(self, text: str, inches: float) -> str:
        return _plain(textwrap.fill(text, max(int(inches * 72 / (0.55 * self._font_size)), 12)))

    def _add_footer(self, figure: Any, axes: list[Any], grows: bool) -> None:
        width, height = figure.get_size_inches()
        notes = "\n".join(self._wrapped(note, width / 0.85) for note in self._description["notes"])
        text = figure.text(0.5, 0.01, notes, ha="center", va="bottom", fontsize="small") if notes else None
        legend = _add_legend(figure, axes, (0.5, 0))
        below, own = (
            part.get_window_extent().height / figure.dpi + 0.04 if part else 0 for part in (text, legend)
        )
        if grows:
            figure.set_size_inches(width, height := height + below + own)
        if below + own > 0.7 * height:
            raise InputError(
                "the legend and the notes leave no room for the picture. Raise `size`, or give no_notes=True"
            )
        if legend:
            legend.set_bbox_to_anchor((0.5, below / height))
        figure.set_layout_engine(
            "constrained", rect=(0, (below + own) / height, 1, 1 - (below + own) / height)
        )

    def _draw_panel(self, panel: Description, ax: Any, inches: float) -> None:
        field, is_flat = panel.get("field"), panel["view"] == "flat"
        colours = self._cmap.resampled(field["bands"]) if field else None
        earlier = {"x": ax.get_xlim(), "y": ax.get_ylim()} if ax.has_data() and is_flat and not field else {}
        if field:
            (_draw_contours if is_flat else _draw_surface)(field, colours, ax)
        for series, style in zip(panel["series"], self._styles(panel["series"], ax), strict=True):
            self._draw_series(panel, series, style, ax)
        ax.tick_params(labelsize=self._font_size * (0.9 if is_flat else 0.75))
        ax.set_title(_plain(panel["title"]), fontsize="medium")
        if panel["view"] == "sphere":
            x, y, z = panel["viewpoint"][0]
            ax.view_init(math.degrees(math.atan2(z, math.hypot(x, y))), math.degrees(math.atan2(y, x)))
            ax.set_box_aspect((1, 1, 1), zoom=1.4)
            ax.set_axis_off()
        else:
            for name, room in (("x", 0.85 * inches), ("y", 0.9 * ax.bbox.height / ax.figure.dpi)):
                _set_axis(ax, name, panel[name], earlier.get(name))
                getattr(ax, f"set_{name}label")(
                    self._wrapped(panel[name]["label"], room), fontsize="medium" if is_flat else "small"
                )
        # Heights and colours are places on the colour scale.
        z = panel["z"] | {"logarithmic": False, "low": 0, "high": 1, "ticks": panel["z"]["tick_places"]}
        if panel["view"] == "surface":
            _set_axis(ax, "z", z)
            ax.set_zlabel(_plain(z["label"]), fontsize="small")
            ax.set_box_aspect(None, zoom=0.88)
            ax.tick_params(pad=-1)
            ax.xaxis.labelpad = ax.yaxis.labelpad = self._font_size - 12
        elif field:
            bar = ax.figure.colorbar(
                ScalarMappable(Normalize(0, 1), colours),
                ax=ax,
                label=_plain(z["label"]),
                extend="max" if z["cut"] else "neither",
            )
            bar.set_ticks(z["ticks"], labels=z["tick_labels"], fontsize=0.9 * self._font_size)

    def _styles(self, all_series: list[Description], ax: Any) -> list[dict[str, Any]]:
        """A run's main series carries its name. The legend explains the other series of runs in grey."""
        style = dict(self._style)
        given = style.pop("color", None)
        if given is None and self._description["is_one_run"]:
            given = _unused_colour(ax)
        own = [series for series in all_series if series["run"]] or [
            series for series in all_series if not series["is_neutral"]
        ]
        runs = list(dict.fromkeys(series["run"] for series in own))
        listed = [given] * len(runs) if given is None or is_color_like(given) else given
        if len(listed) < len(runs):
            raise InputError(f"`color` is one colour, or a list with one for each of the {len(runs)} runs")
        styles = {id(series): _usual_style(series) for series in all_series}
        for run, colour in zip(runs, listed, strict=False):
            members = [series for series in own if series["run"] == run]
            main = min(members, key=lambda s: ("band" in s["mark"], s["mark"] not in _CURVES, s["variant"]))
            for series in members if run else [main]:
                styles[id(series)] |= {"color": colour} if colour is not None else {}
                if run and series["name"]:
                    self._draw_key(series, ax)
            name = {"label": _plain(run)} if run and not self._description["is_one_run"] else {}
            styles[id(main)] |= name | style
        return list(styles.values())

    def _draw_key(self, series: Description, ax: Any) -> None:
        style = _usual_style(series) | {"color": _GREY, "label": _plain(series["name"])}
        if "band" in series["mark"]:
            style |= {"linewidth": 7, "alpha": 0.3, "solid_capstyle": "butt"}
        ax.add_line(Line2D([], [], gid="key", **style))

    def _draw_series(self, panel: Description, series: Description, style: dict[str, Any], ax: Any) -> None:
        mark, x, y, low, high = (series[key] for key in ("mark", "x", "y", "low", "high"))
        fill = {key: style[key] for key in ("color", "label", "alpha") if key in style}
        if mark == "band":
            ax.fill_between(x, low, high, **{"alpha": 0.25, "linewidth": 0} | fill)
        elif mark == "vertical_band":
            ax.axvspan(x[0], x[1], **{"alpha": 0.2, "linewidth": 0} | fill)
        elif mark == "bars":
            # The outline keeps a tiny bar visible.
            ax.barh(y, x, height=0.7, edgecolor=style["color"], linewidth=1.5, **fill)
            ax.hlines(y[: len(low)], low, high, color="black", linewidth=1)
        elif mark.endswith("rules"):
            for place in y if mark == "horizontal_rules" else x:
                (ax.axhline if mark == "horizontal_rules" else ax.axvline)(place, **{"linewidth": 1} | style)
        else:
            points = series.get("points", np.stack([x, y], axis=1))
            if panel["view"] == "sphere":
                points = np.where(points @ panel["viewpoint"].T >= 0, points, np.nan)
            edge = {"markeredgecolor": "white", "markeredgewidth": 0.5} if "field" in panel else {}
            (line,) = ax.plot(*points.T, **edge | style)
            if len(low):
                ax.vlines(x, low, high, color=style["color"], linewidth=1)
            if len(series["time"]):
                self._timed.append((line, points, series["time"]))


def _plain(text: str) -> str:
    # Matplotlib leaves a label out of the legend if it starts with "_". A space of no width prevents that.
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")


def _usual_style(series: Description) -> dict[str, Any]:
    mark, dashes = series["mark"], tuple(series["dashes"])
    return {
        "color": series["colour"],
        "label": "" if series["run"] else _plain(series["name"]),
        "linestyle": "none" if mark == "points" else (0, dashes) if dashes else "-",
        "marker": "os^D"[series["shape"]] if mark.endswith("points") else "",
        "markersize": 4.5 if mark == "points" else 3,
    }


def _unused_colour(ax: Any) -> str:
    """The first colour of Matplotlib's cycle that no line on the axes has."""
    used = {matplotlib.colors.to_hex(line.get_color()) for line in ax.lines}
    # The first result on the axes is blue too, if not in Matplotlib's shade.
    return next(
        (f"C{i}" for i in range(bool(used), 20) if matplotlib.colors.to_hex(f"C{i}") not in used), "black"
    )


def _add_legend(owner: Any, axes: list[Any], anchor: tuple[float, float]) -> Any:
    """Stands above `anchor`, outside the data, in as few rows as the owner's width allows."""
    pairs = [pair for ax in axes for pair in zip(*ax.get_legend_handles_labels(), strict=True)]
    entries: dict[str, Any] = {}
    for handle, label in sorted(pairs, key=lambda pair: pair[0].get_gid() == "key"):
        entries.setdefault(label, handle)
    look = {
        "frameon": False,
        "fontsize": "small",
        "borderaxespad": 0,
        "columnspacing": 1.2,
        "handletextpad": 0.5,
    }
    for columns in range(len(entries), 0, -1):
        legend = owner.legend(
            entries.values(), entries.keys(), loc="lower center", bbox_to_anchor=anchor, ncols=columns, **look
        )
        if columns == 1 or legend.get_window_extent().width <= owner.bbox.width:
            return legend
        legend.remove()
    return None


def _set_axis(ax: Any, name: str, axis: Description, earlier: tuple[float, float] | None = None) -> None:
    """`earlier` is the range of what the axes showed before."""
    line, limits = getattr(ax, f"{name}axis"), (axis["low"], axis["high"])
    set_scale, set_limits = getattr(ax, f"set_{name}scale"), getattr(ax, f"set_{name}lim")
    if names := axis["categories"]:
        line.set_ticks(range(len(names)), [_plain(label) for label in names])
        set_limits(len(names) - 0.5, -0.5)
        return
    if earlier and not axis["is_chosen"]:
        low, high = min(*limits, *earlier), max(*limits, *earlier)
        # Setting a scale brings back Matplotlib's own ticks, which suit any range.
        if line.get_scale() != "symlog":
            set_scale("log" if line.get_scale() == "log" and low > 0 else "linear")
        if line.get_scale() == "linear":
            line.get_major_locator().set_params(nbins=5)
        set_limits(low, high)
        return
    if axis["linear_within"]:
        # Matplotlib divides linscale by 0.9 to get the room on each side of 0, in decades.
        set_scale("symlog", linthresh=axis["linear_within"], linscale=0.45)
    elif axis["logarithmic"]:
        set_scale("log")
    labels = dict(zip(axis["ticks"], axis["tick_labels"], strict=True))
    line.set_major_locator(_TicksThatFit(axis["ticks"], max(map(len, labels.values()), default=1)))
    line.set_major_formatter(FuncFormatter(lambda tick, _: labels.get(tick, f"{tick:g}")))
    line.set_minor_locator(NullLocator())
    set_limits(limits)


class _TicksThatFit(FixedLocator):
    """Every second, third, ... tick, where the axis is too short for all their labels."""

    def __init__(self, ticks: Any, characters: int) -> None:
        super().__init__(ticks)
        self._characters = characters

    def __call__(self) -> Any:
        # Matplotlib's estimate is for labels that are 3 font sizes wide, or 2 high.
        factor = 3 / (0.62 * self._characters + 0.4) if self.axis.axis_name == "x" else 1.6
        self.nbins = max(
            int(self.axis.get_tick_space() * factor * (0.5 if self.axis.axes.name == "3d" else 1)), 2
        )
        return super().__call__()


def _draw_contours(field: Description, colours: Any, ax: Any) -> None:
    x, y, levels = field["x"], field["y"], np.linspace(0, 1, field["bands"] + 1)
    ax.contourf(x, y, field["places"], levels, cmap=colours)
    ax.contour(x, y, field["places"], levels[1:-1], colors="black", linewidths=0.3, alpha=0.5)
    if "overlay" in field:
        ax.contour(x, y, field["overlay"], levels[1:-1], colors="white", linewidths=0.7, linestyles="--")
        ax.plot([], [], "--", color=_GREY, label=_plain(field["overlay_name"]))


def _draw_surface(field: Description, colours: Any, ax: Any) -> None:
    # Lines lie on the surface, where sorting by depth would hide them at random.
    ax.computed_zorder = False
    points = np.moveaxis(field["points"].reshape(*field["places"].shape, 3), 2, 0)
    ax.plot_surface(*points, facecolors=colours(field["places"]), rcount=100, ccount=100, shade=False)
