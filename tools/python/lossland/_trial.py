"""Some damage to a file crashes the HDF5 library or hangs it. A child process finds out, not the notebook."""

import os
import subprocess
import sys
from collections.abc import Iterable

from . import _core
from ._core import InputError

_BAD_INPUT = 2
# It imports the extension alone, which starts several times as fast as the package with NumPy.
_CHILD = """
import sys
sys.path.append(sys.argv[1])
import _core
for name in sys.stdin.buffer.read().split(b"\\0"):
    _core.try_hdf5(name)
"""
_passed: set[tuple[int, ...]] = set()


def _identity(name: str) -> tuple[int, ...]:
    status = os.stat(name)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _holds_hdf5(name: str) -> bool:
    if not (os.path.isfile(name) and os.access(name, os.R_OK)):
        return False
    with open(name, "rb") as file:
        return name.endswith((".h5", ".hdf5", ".keras")) or file.read(4) == b"\x89HDF"


def try_first(texts: Iterable[str]) -> None:
    """Raises InputError if one of `texts` names such a file. Each version of a file is tried once."""
    files = {text: _identity(text) for text in texts if _holds_hdf5(text)}
    names = [name for name, identity in files.items() if identity not in _passed]
    if not names or not sys.executable:
        return
    child = subprocess.run(
        [sys.executable, "-I", "-S", "-c", _CHILD, os.path.dirname(_core.__file__)],
        input=b"\0".join(map(os.fsencode, names)),
        capture_output=True,
        check=False,
    )
    if child.returncode == _BAD_INPUT:
        raise InputError(child.stderr.decode(errors="replace").rpartition("lossland: ")[2].strip())
    if child.returncode < 0:
        raise InputError(f"{' or '.join(names)} is damaged: reading it crashed. Copy or save it again")
    _passed.update(files.values())
