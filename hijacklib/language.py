"""Ask a pretrained language model for its next token, after copies of a sentence."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
import torch

from . import arguments


def load_language_model(name: str) -> tuple[Any, Any]:
    """A causal model and its tokenizer, from a Hugging Face name or a folder."""
    import transformers

    transformers.logging.disable_progress_bar()
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        return model.eval(), transformers.AutoTokenizer.from_pretrained(name)
    except OSError as error:
        raise OSError(
            f"Could not load {name!r}: it is not cached here and could not be downloaded. Check "
            "the name, connect to the internet (unset HF_HUB_OFFLINE) and run this again; it is "
            "cached from then on. On a machine that stays offline, copy ~/.cache/huggingface from "
            "one that has the model, or give a folder that holds it in place of the name."
        ) from error


@torch.no_grad()
def next_words(
    model: Any,
    tokenizer: Any,
    sentence: str,
    question: str,
    words: Sequence[str],
    repeats: Iterable[int],
) -> pd.DataFrame:
    """After each number of `repeats` of the sentence and then the question: the likeliest next
    token (`top`), and the `probability` of each `word`, which must be a single token."""
    tokens = {word: tokenizer.encode(" " + word, add_special_tokens=False) for word in words}
    for word, ids in tokens.items():
        if len(ids) != 1:
            raise ValueError(f"words must be one token each; {word!r} is {len(ids)}")
    rows = []
    for count in repeats:
        arguments.whole("repeats", count)
        prompt = tokenizer(" ".join([sentence] * count + [question]), return_tensors="pt").input_ids
        if prompt.shape[1] > model.config.max_position_embeddings:
            raise ValueError(f"repeats = {count} makes a prompt longer than the model can read")
        chances = model(prompt.to(model.device), logits_to_keep=1).logits[0, -1].softmax(-1)
        top = tokenizer.decode(chances.argmax()).strip()
        rows += [(count, top, word, float(chances[ids[0]])) for word, ids in tokens.items()]
    return pd.DataFrame(rows, columns=["repeats", "top", "word", "probability"])
