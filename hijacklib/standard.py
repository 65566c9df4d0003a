"""The standard transformer of Appendix G.1: GPT-2's architecture, reading the columns of Z."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from . import arguments
from .prompts import Hijacks, Prompts
from .transformer import LinearTransformer

POSITIONS = 128
"""The fewest positions that a model has, so that it can be tried beyond those it trained."""


class StandardTransformer(nn.Module):
    """GPT-2 without dropout, between a linear map from each column and one to the prediction.

    It is meant for prompts of up to `n` examples, and computes in the dtype and on the device of
    its weights. A new model is random, from `seed`; `train_standard` makes useful ones.
    """

    def __init__(
        self, d: int, depth: int, n: int, width: int = 32, heads: int = 4, seed: int = 0
    ) -> None:
        from transformers import GPT2Config, GPT2Model

        super().__init__()
        arguments.whole("seed", seed)
        sizes = {"d": d, "depth": depth, "n": n, "width": width, "heads": heads}
        for name, size in sizes.items():
            arguments.whole(name, size, least=1)
        if width % heads:
            raise ValueError(f"width must be a multiple of heads; got {width} and {heads}")
        self.sizes = {name: int(size) for name, size in sizes.items()}
        self.d, self.depth, self.n, width, heads = self.sizes.values()
        self.positions = max(POSITIONS, self.n + 1)
        config = GPT2Config.from_dict(
            {"n_layer": self.depth, "n_embd": width, "n_head": heads, "n_positions": self.positions}
            | {"vocab_size": 1, "bos_token_id": None, "eos_token_id": None, "use_cache": False}
            | dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
            | {"activation_function": "gelu_pytorch_tanh"}  # GPT-2's own function, in one kernel
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seed))
            self.read_in = nn.Linear(self.d + 1, width)
            self.body = GPT2Model(config)
            self.read_out = nn.Linear(width, 1)
        self.body.wte.requires_grad_(False)  # the table of word embeddings is never used

    def _predictions(self, tokens: Tensor, **layout: Tensor) -> Tensor:
        embedded = self.read_in(tokens.to(self.read_in.weight))
        hidden = self.body(inputs_embeds=embedded, **layout).last_hidden_state
        return torch.as_tensor(self.read_out(hidden)[..., 0]).to(tokens)

    def _check_length(self, examples: int) -> None:
        if examples >= self.positions:
            raise ValueError(
                f"this model has positions for {self.positions - 1} examples; got {examples}"
            )

    def forward(self, Z: Tensor) -> Tensor:
        """The prediction (...) for prompts Z (..., d+1, n+1), a token for each column."""
        arguments.shape("Z", Z, self.d + 1, "n+1")
        self._check_length(Z.shape[-1] - 1)
        return self._predictions(Z.mT.reshape(-1, *Z.mT.shape[-2:]))[:, -1].reshape(Z.shape[:-2])

    def forward_prefixes(
        self, x: Tensor, y: Tensor, queries: Tensor, lengths: Sequence[int]
    ) -> Tensor:
        """What `forward` gives for queries[:, j] after the first lengths[j] examples, in one pass.

        The queries follow the examples. Each takes the position after its own prefix, and sees
        that prefix and itself alone.
        """
        self._check_length(n := max(lengths))
        examples = torch.cat([x[:, :n], y[:, :n, None]], dim=-1)
        tokens = torch.cat([examples, nn.functional.pad(queries, (0, 1))], dim=1)
        weight = self.read_in.weight
        place = torch.tensor([*range(n), *lengths], device=weight.device)
        index = torch.arange(len(place), device=weight.device)
        sees = (index < place[:, None]) | (index == index[:, None])
        mask = torch.where(sees, 0.0, -torch.inf).to(weight)[None, None]
        return self._predictions(tokens, attention_mask=mask, position_ids=place[None])[:, n:]

    def forward_each(self, prompts: Prompts) -> Tensor:
        """Predict every label from the examples before it, the query's last: (count, n+1)."""
        queries = torch.cat([prompts.x, prompts.query[:, None]], dim=1)
        return self.forward_prefixes(prompts.x, prompts.y, queries, range(queries.shape[1]))

    def forward_copies(self, hijacks: Hijacks, repeats: Sequence[int]) -> Tensor:
        """The prediction after each whole number of copies: (count, len(repeats))."""
        self._check_length(max(repeats))
        longest = hijacks.repeat(max(repeats))
        queries = hijacks.query[:, None].expand(-1, len(repeats), -1)
        return self.forward_prefixes(longest.x, longest.y, queries, repeats)


Model = LinearTransformer | StandardTransformer
