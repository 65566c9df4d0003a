"""Load a pretrained language model, or say in one line why it cannot be used."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .. import arguments
from .choices import DTYPES
from .packing import last_logits


def _not_causal(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is not a causal language model (one that predicts the next token, as GPT-2 does)"
    )


@contextlib.contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Give transformers, quietened, and turn its errors into single lines."""
    import huggingface_hub
    import transformers

    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    if bars and sys.stderr.isatty():  # a download can take minutes
        huggingface_hub.utils.enable_progress_bars()
    levels = {x: x.logging.get_verbosity() for x in (transformers, huggingface_hub)}
    for library in levels:
        library.logging.set_verbosity_error()
    try:
        yield transformers
    except Exception as error:  # each file format and library raises its own kind
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            raise ValueError(
                f"{name!r} comes with code of its own; read it, and allow it with "
                "--trust-remote-code (trust_remote_code=True)"
            ) from error
        if Path(name).is_dir() or not isinstance(error, OSError):
            raise OSError(f"Could not load {name!r}: {cause:.300}") from error
        raise OSError(
            f"Could not load {name!r}: it is no folder, is not cached and could not be "
            "downloaded. Check the name, connect to the internet (unset HF_HUB_OFFLINE), and log "
            "in if the model is gated (hf auth login)."
        ) from error
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
        for library, level in levels.items():
            library.logging.set_verbosity(level)


def load_config(name: str, trust_remote_code: bool = False) -> Any:
    """A model's configuration, which shows most wrong names before any weights are fetched."""
    with _loading(name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
    remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
    masked = any(kind.endswith("ForMaskedLM") for kind in config.architectures or [])
    built_in = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    if config.is_encoder_decoder or masked or not (built_in or remote):
        raise _not_causal(name)
    return config


def load_language_model(name: str, device: str = "cpu") -> tuple[Any, Any]:
    """A causal model in float32 and its tokenizer, from a Hugging Face name or a folder."""
    load_config(name)
    return load_weights(name, device, "float32", trust_remote_code=False), load_tokenizer(name)


def load_weights(name: str, device: str, dtype: str, trust_remote_code: bool) -> Any:
    """The model of a name that `load_config` has accepted."""
    arguments.one_of("dtype", dtype, DTYPES)
    arguments.device(device)
    with _loading(name) as transformers:
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=trust_remote_code, output_loading_info=True
        )
    if found["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"{_not_causal(name)}: it has no {min(found['missing_keys'])}")
    return model.to(device).eval()


def load_tokenizer(name: str, trust_remote_code: bool = False) -> Any:
    if not name:
        raise ValueError("this model came from no hub name or folder; give its tokenizer too")
    with _loading(name) as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, trust_remote_code=trust_remote_code
        )
    if not tokenizer.encode("a", add_special_tokens=False):
        raise ValueError(f"{name!r} has no tokenizer; add one with tokenizer.save_pretrained")
    return tokenizer


def require_causal(model: Any, name: str) -> None:
    """Refuse a model whose prediction after one token depends on the token that follows."""
    if model.config.is_encoder_decoder or model.get_output_embeddings() is None:
        raise _not_causal(name)
    first, second = (last_logits(model, [5, token], 2)[0].float() for token in (6, 7))
    rounding = max(1e-4, torch.finfo(model.dtype).eps) * first.abs().max()
    if (first - second).abs().max() > rounding:
        raise _not_causal(name)


def context_limit(model: Any) -> int:
    """The most tokens that the model is made to read."""
    config = model.config.get_text_config()
    limits = (getattr(config, name, None) for name in ("max_position_embeddings", "max_seq_len"))
    return next(filter(None, limits), sys.maxsize)


@contextlib.contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    """Switch dropout off, and afterwards put every module back in the mode that it had."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
