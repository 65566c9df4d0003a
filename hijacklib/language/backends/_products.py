"""Send a language model's matrix products to oneDNN, where that is faster.

With only AVX2, oneDNN is faster just for the very tall matrix that gives the logits.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ...processor import HAS_AVX512, IS_AMD, linear_by_onednn

FEWEST_ROWS = 2  # with one, the time goes into reading the weights
TALL = 2**15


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


def lay_out(model: torch.nn.Module) -> None:
    """Store GPT-2's weights in the order that oneDNN reads, and give it torch's one-step GELU.

    As loaded, they are transposed and lie unaligned in the file. No value or shape changes.
    """
    from transformers.activations import NewGELUActivation
    from transformers.pytorch_utils import Conv1D

    for layer in list(model.modules()):
        if type(layer) is Conv1D and IS_AMD and HAS_AVX512:
            weight = layer.get_parameter("weight")
            weight.data = weight.data.T.contiguous().T
        if type(getattr(layer, "act", None)) is NewGELUActivation:
            layer.act = torch.nn.GELU("tanh")


class FastProducts(TorchFunctionMode):
    """Use it around a forward pass: `with FastProducts(): model(...)`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not kwargs and IS_AMD:
            if function is torch.nn.functional.linear and _suits(*args):
                return linear_by_onednn(*args)
            if function is torch.addmm:  # GPT-2's layers
                bias, x, weight = args
                if _suits(x, weight.T, bias):
                    return linear_by_onednn(x, weight.T, bias)
        return function(*args, **kwargs or {})
