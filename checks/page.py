"""Drives pages in headless Chromium with the network off, and compares what they show with the reports.

python checks/page.py [build/lossland]
"""

import math
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
from playwright.sync_api import Browser, Page, sync_playwright

PROGRAM = Path(sys.argv[1] if len(sys.argv) > 1 else "build/lossland").resolve()
NAME = "</script><b>x"
DATA = ["--data", "spirals", "--samples", "100"]


def lossland(folder: Path, *arguments: str) -> None:
    done = subprocess.run([PROGRAM, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode in (0, 3), f"{arguments}: {done.stderr}"


@contextmanager
def opened(browser: Browser, file: Path, width: int, dark: bool = False) -> Iterator[Page]:
    """Also checks that every figure is drawn and fits, and that nothing was logged or requested."""
    context = browser.new_context(
        offline=True, viewport={"width": width, "height": 900}, color_scheme="dark" if dark else "light"
    )
    page = context.new_page()
    page.set_default_timeout(180_000)
    faults: list[str] = []
    page.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("request", lambda request: faults.append(request.url) if request.url.startswith("http") else None)
    page.goto(file.as_uri())
    assert not faults, faults
    page.wait_for_selector("html.ready")
    marks = ".contourfill path, .js-line, .point, .gl-container canvas"
    for figure in page.locator("figure").all():
        for plot in figure.locator(".plot").all():
            assert plot.locator(marks).count() > 0, f"{figure.get_attribute('id')} is empty"
    assert page.locator(".no-webgl").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width, "the page scrolls sideways"
    yield page
    assert not faults, faults
    context.close()


def figure_names(page: Page) -> set[str | None]:
    return {figure.get_attribute("id") for figure in page.locator("figure").all()}


def hover(page: Page, figure: str, target: str, across: float, up: float) -> list[float]:
    """The numbers that the label shows with the pointer at a fraction of the target."""
    area = page.locator(f"#{figure} {target}").first
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    assert box
    page.mouse.move(0, 0)
    label = page.locator(f"#{figure} .hovertext")
    label.wait_for(state="detached")
    page.mouse.move(box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"], steps=3)
    page.wait_for_timeout(200)
    page.mouse.move(box["x"] + across * box["width"] + 1, box["y"] + (1 - up) * box["height"])
    page.wait_for_timeout(200)
    lines = label.locator("tspan.line").all_text_contents()
    return [float(line.rsplit(": ", 1)[1]) for line in lines if ": " in line]


def check_hover(page: Page, report: Path) -> None:
    with h5py.File(report) as file:
        x, y, loss = (file[f"slice/{key}"][()] for key in ("x", "y", "loss"))
    assert len(x) != len(y)

    def agrees(shown: list[float], ix: int, iy: int) -> bool:
        stored = (loss[iy, ix], x[ix], y[iy])
        return all(math.isclose(a, b, rel_tol=1e-6) for a, b in zip(shown, stored, strict=True))

    for _ in ("as it opens", "after the log switch"):
        for ix, iy in ((1, 1), (len(x) - 2, 2), (3, len(y) - 2)):
            shown = hover(page, "slice", ".nsewdrag", ix / (len(x) - 1), iy / (len(y) - 1))
            assert agrees(shown, ix, iy), (shown, ix, iy)
        contours = page.locator("#slice .contourlevel").last.inner_html()
        page.locator("#slice header input").click()
        assert page.locator("#slice .contourlevel").last.inner_html() != contours, "the switch did nothing"
    shown = hover(page, "surface", ".gl-container canvas", 0.58, 0.55)
    assert agrees(shown, abs(x - shown[1]).argmin(), abs(y - shown[2]).argmin()), shown


def check_analysis(browser: Browser, folder: Path) -> None:
    plan = [
        "slice:x=13,y=7",
        "spectrum:density-steps=20,layer-products=20",
        "classify",
        "eigen_slice:x=7,y=5",
    ]
    lossland(folder, "analyze", "a.h5", *DATA, *(f"--plan={step}" for step in plan), "-o", "analysis.h5")
    # A file's name cannot hold a slash, but a report's subject and a tensor's name can.
    with h5py.File(folder / "analysis.h5", "r+") as file:
        file.attrs["subject"] = NAME
        names = [NAME, *file["spectrum/layers/names"].asstr()[1:]]
        del file["spectrum/layers/names"]
        file["spectrum/layers/names"] = names
    lossland(folder, "plot", "analysis.h5", "-o", "named.html")
    with opened(browser, folder / "named.html", 1200) as page:
        assert figure_names(page) >= {"slice", "surface", "eigen-slice", "quadratic", "density", "layers"}
        assert page.title() == page.locator("h1").inner_text() == NAME
        assert NAME in page.locator("#layers .ytick").all_text_contents()
        assert page.locator("b").count() == 0
        assert re.search(r"largest eigenvalue .* ± ", page.locator(".findings").inner_text())
        check_hover(page, folder / "analysis.h5")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        colours = page.locator("#surface .still").evaluate(
            "c => new Set(new Uint32Array("
            "c.getContext('2d').getImageData(0, 0, c.width, c.height).data.buffer)).size"
        )
        assert colours > 500, "the surface would print blank"


def check_every_other_figure(browser: Browser, folder: Path) -> None:
    (folder / "<").mkdir()
    lossland(folder, "train", "mlp:2-16-16-2", *DATA, "--seed", "1", "-o", NAME)
    sphere = ["--function", "x1^2 - x2^2 + 4*x3^2", "--at", "1,0,0", "--manifold", "sphere"]
    commands = {
        "line": ["slice", "a.h5", "--to", NAME, "--label", NAME, *DATA],
        "constant": ["slice", "--function", "1 + 0*x1*x2", "--x", "5", "--y", "4"],
        "gaps": ["slice", "--function", "log(x1 + 0.5) + exp(900*x2)", "--x", "9", "--y", "7"],
        "series": ["evaluate", "--trajectory", "steps", *DATA],
        "sharpness": ["sharpness", "a.h5", *DATA],
        "survey": ["classify", "--function", "himmelblau", "--survey", "20"],
        "race": ["optimize", "--function", "beale", "--at", "1", "--steps", "50", "--grid", "15"],
        "sphere": ["optimize", *sphere, "--optimizer", "gd,perturbed-gd", "--grid", "15"],
        "dimension": ["dimension", "--function", "group-sums", "--dims", "5,10,15", "--seeds", "2"],
    }
    for name, command in commands.items():
        lossland(folder, *command, "-o", f"{name}.h5")
    lossland(folder, "plot", "a.h5", *(f"{name}.h5" for name in commands), "-o", "all.html")
    with opened(browser, folder / "all.html", 390, dark=True) as page:
        assert figure_names(page) >= {"track", "series", "survey", "paths", "sphere", "progress", "dimension"}
        assert NAME in page.locator("#slice .legend button").all_text_contents()
        assert NAME in page.locator("#slice .xtitle").all_text_contents()[0]
        assert page.locator("b").count() == 0


def drawn_points(page: Page, figure: str) -> list[int]:
    """How many points each curve of the figure's first panel has."""
    return page.locator(f"#{figure} .plot").first.evaluate(
        "plot => plot.data.filter(t => t.hovertext && t.mode.includes('lines')).map(t => t.x.length)"
    )


def check_comparison(browser: Browser, folder: Path) -> None:
    lossland(folder, "train", "mlp:2-16-16-2", *DATA, "--seed", "2", "-o", "b.h5")
    for name in "ab":
        lossland(folder, "spectrum", f"{name}.h5", *DATA, "--log-density", "-o", f"{name}-spectrum.h5")
    labels = ["--label", "SGD", "--label", NAME]
    lossland(folder, "plot", "a-spectrum.h5", "b-spectrum.h5", *labels, "--title", "Two", "-o", "two.html")
    with h5py.File(folder / "a-spectrum.h5") as file:
        x, y = (file[f"spectrum/density/log/{key}"][()] for key in ("grid", "mean"))
    with opened(browser, folder / "two.html", 1200) as page:
        assert page.title() == "Two"
        assert page.locator("#log-density .panel").count() == 1
        assert page.locator("#log-density .legend button").all_text_contents() == ["SGD", NAME]
        assert len(drawn_points(page, "log-density")) == 2
        page.locator("#log-density .legend button").last.click()
        assert drawn_points(page, "log-density") == [len(x)], "the legend does not hide a whole run"

        # The labelled powers of ten are evenly spaced, and the curve's peak lies where they say.
        ticks = {
            float(tick.text_content() or ""): box["x"] + box["width"] / 2
            for tick in page.locator("#log-density .xtick text").all()
            if (box := tick.bounding_box())
        }
        assert min(ticks) < 0 and 0 in ticks
        (low, left), *_, (high, right) = [(math.log10(value), at) for value, at in ticks.items() if value > 0]
        peak = max((i for i in range(len(x)) if x[i] > 10**low), key=lambda i: y[i])
        area = page.locator("#log-density .nsewdrag").bounding_box()
        assert area
        across = left + (right - left) * (math.log10(x[peak]) - low) / (high - low)
        bottom, top = page.locator("#log-density .panel > .plot").evaluate("plot => plot.layout.yaxis.range")
        up = (math.log10(y[peak]) - bottom) / (top - bottom)
        shown = hover(page, "log-density", ".nsewdrag", (across - area["x"]) / area["width"], up)
        assert math.isclose(shown[1], x[peak], rel_tol=0.2) and math.isclose(
            shown[0], y[peak], rel_tol=0.1
        ), shown


def check_animation(browser: Browser, folder: Path) -> None:
    lossland(folder, "train", "mlp:2-16-16-2", *DATA, "--epochs", "6", "--checkpoints", "other", "-o", "c.h5")
    lossland(
        folder,
        "train",
        "mlp:2-16-16-2",
        *DATA,
        "--epochs",
        "3",
        "--lr",
        "0.1",
        "--checkpoints",
        "short",
        "-o",
        "d.h5",
    )
    runs = ["--trajectory", "other", "short", "--directions", "pca", "--x", "9", "--y", "9"]
    lossland(folder, "slice", *DATA, *runs, "-o", "runs.h5")
    lossland(folder, "plot", "runs.h5", "-o", "runs.html")
    with h5py.File(folder / "runs.h5") as file:
        run, step = file["slice/trajectory/run"][()], file["slice/trajectory/step"][()]

    def reached(last: float) -> list[int]:
        return [int(((run == number) & (step <= last)).sum()) for number in (0, 1)]

    with opened(browser, folder / "runs.html", 1200) as page:
        assert page.locator("#checkpoints .player").count() == 0
        for figure in ("slice", "surface"):
            assert drawn_points(page, figure) == reached(math.inf)
            page.locator(f"#{figure} .player input").fill("1")
            second = sorted(set(step))[1]
            assert page.locator(f"#{figure} .player output").inner_text() == f"step {second}"
            assert drawn_points(page, figure) == reached(second)
            page.locator(f"#{figure} .player button").click()
            page.locator(f"#{figure} .player output", has_text=f"step {max(step)}").wait_for()
            page.locator(f"#{figure} .player button", has_text="Play").wait_for()
            assert drawn_points(page, figure) == reached(math.inf)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = Path(scratch)
        training = ["--epochs", "100", "--lr", "0.02", "--track", "25", "--checkpoints", "steps"]
        lossland(folder, "train", "mlp:2-16-16-2", *DATA, *training, "-o", "a.h5")
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-unsafe-swiftshader"],
        )
        for check in (check_analysis, check_every_other_figure, check_comparison, check_animation):
            check(browser, folder)
            print(f"{check.__name__}: passed")


if __name__ == "__main__":
    main()
