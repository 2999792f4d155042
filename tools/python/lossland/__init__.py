"""The loss landscapes of neural networks.

land = lossland.from_torch(model, (x, y))
land.spectrum(top=5, bottom=2).top
land.slice(x=(-1, 1, 51), y=(-1, 1, 51))
land.analyze().save("report.h5")
"""

from ._core import InputError
from ._core import version as __version__
from ._keras import from_keras
from ._land import Land, NotConvergedWarning
from ._open import from_formula, from_functions, from_torch, load
from ._result import Group, Result, open_report

__all__ = [
    "Group",
    "InputError",
    "Land",
    "NotConvergedWarning",
    "Result",
    "__version__",
    "from_formula",
    "from_functions",
    "from_keras",
    "from_torch",
    "load",
    "open_report",
]
