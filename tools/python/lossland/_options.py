"""The commands' options as keywords."""

import difflib
import functools
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _core

Values = dict[str, list[str]]

# These belong to the command line, or say what is analysed and so are given when it is opened.
_NEVER = {"out", "json", "config", "model", "data", "function", "devices"}
_AT_OPENING = {"weights", "output", "normalization", "activation", "test-data", "at", "coordinates"}
_AT_OPENING |= {"context", "tokenizer"}


class Option(NamedTuple):
    name: str
    type: str
    fallback: str
    help: str
    placeholder: str
    choices: list[str]

    def texts(self, value: Any) -> list[str]:
        """The value as it would be typed."""
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, str | os.PathLike) or not isinstance(value, Iterable):
            return [_text(value)]
        texts = [_text(item) for item in value]
        if self.type in ("texts", "inputs"):
            return texts
        return [(":" if self.placeholder.startswith("LOW:") else ",").join(texts)]


def _text(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return os.fspath(value) if isinstance(value, os.PathLike) else "" if value is None else str(value)


def _by_keyword(declared: Iterable[Any], left_out: set[str]) -> dict[str, Option]:
    options = (Option(*fields) for fields in declared)
    return {option.name.replace("-", "_"): option for option in options if option.name not in left_out}


OPENING = _by_keyword(_core.problem_options(), _NEVER)
OPENING["threads"] = _by_keyword(_core.describe_command("info")[1], set())["threads"]
_known = set(OPENING)


@functools.cache
def options_of(command: str) -> dict[str, Option]:
    options = _by_keyword(_core.describe_command(command)[1], _NEVER | _AT_OPENING)
    _known.update(options)
    return options


def values_of(keywords: Mapping[str, Any], options: Mapping[str, Option], function: str) -> Values:
    """None leaves an option at its default."""
    for keyword in keywords:
        if keyword in options:
            continue
        close = difflib.get_close_matches(keyword, list(options), 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        if keyword in OPENING:
            hint = " Give it when you open the model."
        elif keyword == "out":
            hint = " Call save() on the result."
        raise TypeError(f"{function}() has no option {keyword!r}.{hint}")
    return {
        options[key].name: options[key].texts(value) for key, value in keywords.items() if value is not None
    }


def in_keywords(message: str) -> str:
    """Turns --max-products into `max_products`."""

    def keyword(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        return f"`{name}`" if name in _known or name == "data" else flag[0]

    return re.sub(r"(?<![\w/'-])--([a-z]+(?:-[a-z]+)*)", keyword, message)


def describe(method: Callable[..., Any], command: str) -> None:
    """Gives a method the name, the signature and the help of a command."""
    method.__name__, method.__qualname__ = command, f"Land.{command}"
    options = options_of(command)
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    lines = [_core.describe_command(command)[0].capitalize() + ".", ""]
    for keyword, option in options.items():
        parameters.append(inspect.Parameter(keyword, inspect.Parameter.KEYWORD_ONLY, default=None))
        default = f" (default: {option.fallback})" if option.fallback else ""
        lines.append(f"{keyword} : {option.placeholder or 'bool'}")
        lines += textwrap.wrap(
            in_keywords(option.help) + default, 100, initial_indent="    ", subsequent_indent="    "
        )
    parameters.append(inspect.Parameter("by_term", inspect.Parameter.KEYWORD_ONLY, default=False))
    lines += ["by_term : bool", "    return a comparison of a closure's named terms and their sum"]
    parameters.append(inspect.Parameter("progress", inspect.Parameter.KEYWORD_ONLY, default=True))
    method.__doc__ = "\n".join([*lines, "progress : bool", "    show progress and notes"])
    method.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
