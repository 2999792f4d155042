"""The manual says what the program does."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = ROOT / "build/lossland"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"


def rounds_to(printed: str, quoted: str) -> bool:
    """Counts are exact. Other figures get 1% beyond their rounding, since processors differ."""
    if "." not in printed + quoted:
        return printed == quoted
    decimals = len(quoted.partition(".")[2])
    return abs(float(printed) - float(quoted)) <= 0.5 * 10**-decimals + 0.01 * abs(float(quoted))


def shows(printed: str, quoted: str) -> bool:
    """`...` stands for any text."""
    pattern = f"({NUMBER})".join(map(re.escape, re.split(NUMBER, " ".join(quoted.split()))))
    match = re.fullmatch(pattern.replace(re.escape("..."), ".*"), " ".join(printed.split()))
    return bool(match) and all(map(rounds_to, match.groups(), re.findall(NUMBER, quoted)))


def test_a_wrong_figure_is_noticed() -> None:
    assert shows("top 1   0.453425  1.4e-07", "top 1 0.45 ...")
    assert not any(
        shows("top 1 0.453425 1.4e-07", line) for line in ("top 1 0.47 ...", "top 2 0.45 ...", "top 1 0.45")
    )


def test_the_tutorial_gives_the_figures_that_it_quotes(tmp_path: Path) -> None:
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    steps = "".join(blocks).split("$ lossland ")[1:]
    assert len(steps) > 10
    for step in steps:
        line, *quoted = step.splitlines()
        done = subprocess.run([PROGRAM, *shlex.split(line)], cwd=tmp_path, capture_output=True, text=True)
        # On a busy machine, a short budget may not suffice to converge.
        assert done.returncode in ((0, 3) if "--budget" in line else (0,)), done.stderr
        printed = iter(done.stdout.splitlines())
        for expected in quoted:
            assert any(shows(one, expected) for one in printed), f"{line}: no '{expected}' in\n{done.stdout}"


def test_the_command_reference_is_current() -> None:
    made = (ROOT / "build/commands.md").read_text()
    assert (ROOT / "docs/commands.md").read_text() == made, "run: cmake --build build --target reference"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_use_options_that_exist(page: Path) -> None:
    text = page.read_text().replace("\\\n", " ")
    for name, rest in re.findall(
        r"^(?: +|\$ |)(?:build/)?lossland ([a-z]+) (?=[-$\w.:/]*[-.:\d$/]|lenet )(.*)", text, re.MULTILINE
    ):
        known = subprocess.run([PROGRAM, name, "--help"], capture_output=True, text=True, check=True).stdout
        assert set(re.findall(r"--[a-z][-\w]*", rest)) <= set(re.findall(r"--[-\w]+", known)), (
            f"{name} {rest}"
        )


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^-\w ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page: Path) -> None:
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{file}#{anchor}"


def test_the_newest_release_in_the_changelog_is_this_version() -> None:
    version = subprocess.run(
        [PROGRAM, "--version"], capture_output=True, text=True, check=True
    ).stdout.split()[-1]
    assert re.findall(r"^## (\d\S*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == version


def test_the_readme_lists_every_page() -> None:
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_pictures_are_those_that_the_pages_show() -> None:
    shown = set(re.findall(r"images/([-\w.]+)", "".join(page.read_text() for page in PAGES)))
    assert shown == {picture.name for picture in (ROOT / "docs/images").iterdir()}


def test_the_source_names_only_pages_that_exist() -> None:
    sources = [
        file
        for folder in ("landscapes", "analysis", "io", "tools", "examples")
        for file in (ROOT / folder).rglob("*")
        if file.suffix in (".cpp", ".hpp", ".py", ".sh")
    ]
    named = {page for file in sources for page in re.findall(r"docs/[-\w]+\.md", file.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []
