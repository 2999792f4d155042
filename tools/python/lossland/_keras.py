"""Opens a live Keras model."""

import tempfile
from pathlib import Path
from typing import Any

from ._checkpoints import is_path
from ._land import Land, Source
from ._open import with_data
from ._options import OPENING, values_of


def from_keras(model: Any, data: Any, *, test_data: Any = None, **options: Any) -> Land:
    """A built Keras model with its compiled loss, on data as for load(). uint8 inputs are not scaled."""
    folder = tempfile.TemporaryDirectory(prefix="lossland-")
    model.save(file := Path(folder.name, f"{model.name}.keras"))
    defaults = {} if is_path(data) else {"scale": 1}
    values = values_of(defaults | options, OPENING, "from_keras") | {"model": [str(file)]}
    names = [tensor.name for tensor in getattr(model, "inputs", None) or []]
    return with_data(Source(values, in_memory=True, folder=folder), data, test_data, names)
