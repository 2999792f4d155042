"""What a model does in training mode and not in eval mode, apart from BatchNorm."""

from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode


class Dropouts(TorchFunctionMode):
    """Counts the plain dropouts of a forward pass. It skips them, or else makes them fit for an export."""

    def __init__(self, skips: bool) -> None:
        super().__init__()
        self._skips = skips
        self.count = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is functional.dropout and kwargs["training"] and kwargs["p"] > 0:
            self.count += 1
            if self._skips:
                return args[0]
            result = func(args[0], kwargs["p"])
            return args[0].copy_(result) if kwargs["inplace"] else result
        place = _RATES.get(func)
        if place is not None and (args[place] if len(args) > place else kwargs.get("dropout_p", 0)) > 0:
            self.count += kwargs.get("training", True)
            if self._skips and len(args) > place:
                args = (*args[:place], 0.0, *args[place + 1 :])
            elif self._skips:
                kwargs = kwargs | {"dropout_p": 0.0}
        return func(*args, **kwargs)


# Where the two forms of attention take their rate of dropout.
_RATES = {functional.scaled_dot_product_attention: 4, functional.multi_head_attention_forward: 10}
