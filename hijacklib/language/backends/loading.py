"""Load a pretrained language model, or say in one line why it cannot be used."""

import contextlib
import importlib.util
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch

from ... import arguments
from ..choices import DTYPES
from ._products import lay_out
from .packing import last_logits

HUB_SECONDS = 4
HUB_ERRORS = {
    "GatedRepoError": "it is gated. Accept its licence on the hub, and log in (hf auth login).",
    "RevisionNotFoundError": "the hub has no such revision of it.",
    "RepositoryNotFoundError": "it is no folder, and the hub shows no such model. Check the name, "
    "and log in if it is private (hf auth login).",
    "429": "the hub's rate limit was reached. Wait, or log in (hf auth login).",
    "403": "the hub forbids it (403). Check the name, and what your token may read.",
}


def _not_causal(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is not a causal language model (one that predicts the next token, as GPT-2 does)"
    )


def _offline(name: str, revision: str | None) -> bool:
    """Whether to keep to the cache. The client retries each file for half a minute."""
    import huggingface_hub as hub

    if Path(name).is_dir():
        return False
    try:
        url = hub.hf_hub_url(name, "config.json", revision=revision)
        hub.get_session().head(url, timeout=HUB_SECONDS)
    except Exception:  # each version of the client raises its own kind; loading names the cause
        return True
    return False


def _hub_advice(error: BaseException | None) -> str:
    """What the hub answered, which transformers often reports as a failure to connect."""
    while error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if advice := HUB_ERRORS.get(type(error).__name__) or HUB_ERRORS.get(str(status)):
            return advice
        error = error.__cause__ or error.__context__
    return ""


@contextlib.contextmanager
def _loading(name: str, revision: str | None) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Give transformers, quietened, and where it should look. Turn its errors into single lines."""
    import huggingface_hub
    import transformers

    offline = _offline(name, revision)
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    if bars and sys.stderr.isatty():  # a download can take minutes
        huggingface_hub.utils.enable_progress_bars()
    levels = {x: x.logging.get_verbosity() for x in (transformers, huggingface_hub)}
    for library in levels:
        library.logging.set_verbosity_error()
    try:
        yield transformers, {"revision": revision, "local_files_only": offline}
    except Exception as error:  # each file format and library raises its own kind
        cause = " ".join(str(error).split())
        if "trust_remote_code" in cause:
            raise ValueError(
                f"{name!r} comes with code of its own; read it, and allow it with "
                "--trust-remote-code (trust_remote_code=True)"
            ) from error
        if isinstance(error, safetensors.SafetensorError):
            cause = f"its weights are damaged or half downloaded; fetch them again ({cause})"
        if offline and isinstance(error, OSError):
            cause = (
                "it is no folder, is not wholly cached, and the hub is out of reach. Check the "
                "name, and connect to the internet (unset HF_HUB_OFFLINE)."
            )
        raise OSError(f"Could not load {name!r}: {_hub_advice(error) or cause:.300}") from error
    finally:
        if bars:
            transformers.logging.enable_progress_bar()
        for library, level in levels.items():
            library.logging.set_verbosity(level)


def _base(
    name: str, needed: str, transformers: Any, where: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Where the file `needed` is: with the model or, if that is only an adapter, with its base."""
    adapter = transformers.utils.find_adapter_config_file(name, **where)
    if not adapter:
        return name, where
    if importlib.util.find_spec("peft") is None:  # transformers would pass over the adapter
        raise ValueError("it holds an adapter, which needs peft: pip install peft")
    if transformers.utils.cached_file(
        name, needed, _raise_exceptions_for_missing_entries=False, **where
    ):
        return name, where
    base = json.loads(Path(adapter).read_bytes())["base_model_name_or_path"]
    return base, {"local_files_only": _offline(base, None)}


def load_config(name: str, trust_remote_code: bool = False, revision: str | None = None) -> Any:
    """A model's configuration, which shows most wrong names before any weights are fetched."""
    with _loading(name, revision) as (transformers, where):
        base, where = _base(name, "config.json", transformers, where)
        config = transformers.AutoConfig.from_pretrained(
            base, trust_remote_code=trust_remote_code, **where
        )
    kinds = config.architectures or []
    if config.is_encoder_decoder:
        usable = any(kind.endswith(("ForConditionalGeneration", "MTModel")) for kind in kinds)
    else:
        remote = "AutoModelForCausalLM" in getattr(config, "auto_map", {})
        built_in = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        usable = (built_in or remote) and not any(kind.endswith("ForMaskedLM") for kind in kinds)
    if not usable:
        raise _not_causal(name)
    return config


def load_language_model(name: str, device: str = "cpu") -> tuple[Any, Any]:
    """A causal model in float32 and its tokenizer, from a Hugging Face name or a folder."""
    if load_config(name).is_encoder_decoder:
        raise _not_causal(name)
    return load_weights(name, device, "float32", trust_remote_code=False), load_tokenizer(name)


def load_weights(
    name: str, device: str, dtype: str, trust_remote_code: bool, revision: str | None = None
) -> Any:
    """A causal model or an encoder-decoder, with its adapter if it has one."""
    arguments.one_of("dtype", dtype, DTYPES)
    arguments.device(device)
    two_part = load_config(name, trust_remote_code, revision).is_encoder_decoder
    with _loading(name, revision) as (transformers, where):
        kind = transformers.AutoModelForSeq2SeqLM if two_part else transformers.AutoModelForCausalLM
        adapter = transformers.utils.find_adapter_config_file(name, **where)
        settings = json.loads(Path(adapter).read_bytes()) if adapter else {}
        # Transformers adds an adapter that lies beside its model, but only a plain one rightly.
        apart = bool(adapter) and not Path(name, "config.json").is_file()
        if not apart and (settings.get("use_dora") or settings.get("alora_invocation_tokens")):
            raise ValueError("this kind of adapter must have a folder of its own")
        base = settings["base_model_name_or_path"] if apart else name
        base_where: dict[str, Any]
        base_where = {"local_files_only": _offline(base, None)} if apart else dict(where)
        if base_where["local_files_only"]:  # the search for an adapter has options of its own
            base_where["adapter_kwargs"] = {"local_files_only": True}
        model, found = kind.from_pretrained(
            base,
            dtype=dtype,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
            **base_where,
        )
        if apart:
            model = _with_adapter(model, name, where)
    if found["missing_keys"]:  # transformers would fill them with random numbers
        raise ValueError(f"{_not_causal(name)}: it has no {min(found['missing_keys'])}")
    if device == "cpu" and model.dtype == torch.float32:
        lay_out(model)
    return model.to(device).eval()


def _with_adapter(model: Any, name: str, where: dict[str, Any]) -> Any:
    import peft

    wrapped = peft.PeftModel.from_pretrained(model, name, **where)
    config = wrapped.active_peft_config
    # A plain LoRA lives wholly in the layers, and without its wrapper the model can be packed.
    is_plain = config.peft_type == "LORA" and not getattr(config, "alora_invocation_tokens", None)
    return wrapped.get_base_model() if is_plain else wrapped


def load_tokenizer(name: str, trust_remote_code: bool = False, revision: str | None = None) -> Any:
    if not name:
        raise ValueError("this model came from no hub name or folder; give its tokenizer too")
    with _loading(name, revision) as (transformers, where):
        base, where = _base(name, "tokenizer_config.json", transformers, where)
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            base, trust_remote_code=trust_remote_code, **where
        )
    if not tokenizer.encode("a", add_special_tokens=False):
        raise ValueError(f"{name!r} has no tokenizer; add one with tokenizer.save_pretrained")
    return tokenizer


def commit(name: str, revision: str | None = None) -> str | None:
    """The hub's commit that a name was last loaded from. A folder has none."""
    from huggingface_hub import try_to_load_from_cache

    for file in () if Path(name).is_dir() else ("config.json", "adapter_config.json"):
        if isinstance(path := try_to_load_from_cache(name, file, revision=revision), str):
            return Path(path).parent.name
    return None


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
