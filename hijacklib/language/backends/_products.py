"""Send a language model's matrix products to oneDNN, where that is faster.

On a PC, torch multiplies float32 matrices with MKL, which leaves an AMD processor's AVX-512 unused.
oneDNN also comes with torch, and uses it. With only AVX2, oneDNN is faster just for the very tall
matrix that gives the logits. The results differ only by rounding.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

FEWEST_ROWS = 2  # with one, the time goes into reading the weights
TALL = 2**15
_PROCESSOR: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks it
IS_AMD = "AMD" in _PROCESSOR.get("cpu_name", "")
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def _suits(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> bool:
    plain = all(type(part) in (Tensor, torch.nn.Parameter) for part in (x, weight))
    return (
        plain
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.shape[:-1].numel() >= FEWEST_ROWS
        and weight.ndim == 2
        and (HAS_AVX512 or len(weight) >= TALL)
        and (bias is None or bias.shape == weight.shape[:1])
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
    )


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return product


class FastProducts(TorchFunctionMode):
    """Use it around a forward pass: `with FastProducts(): model(...)`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and IS_AMD and torch.backends.mkldnn.is_available():
            if function is torch.nn.functional.linear and _suits(*args):
                return _linear(*args)
            if function is torch.addmm:  # GPT-2's layers
                bias, x, weight = args
                if _suits(x, weight.T, bias):
                    return _linear(x, weight.T, bias)
        return function(*args, **kwargs or {})
