"""The linear transformer of Section 3.2: its literal forward pass, and the fast ones."""

from typing import Self

import torch
from torch import Tensor, nn

from . import arguments
from .descent import Rates, preconditioners
from .prompts import Hijacks, gram, prompt_matrix

LITERAL = ("__call__", "forward", "states")
"""The methods that define a linear transformer's prediction. The others are shortcuts."""


def attention_layer(Z: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """Equation (3.3), as written."""
    M = torch.eye(Z.shape[-1], dtype=Z.dtype, device=Z.device)
    M[-1, -1] = 0  # nobody attends to the query
    return Z + P @ Z @ M @ (Z.mT @ Q @ Z)


class LinearTransformer(nn.Module):
    """An embedding, then `depth` layers of single-head linear attention.

    A new model has the identity as `embedding` and zeros as `P` and `Q`, so it predicts 0;
    `from_gd` and `train_linear` make useful ones. Every method computes in the dtype and on
    the device of its input.
    """

    def __init__(self, d: int, depth: int) -> None:
        super().__init__()
        arguments.whole("d", d, least=1)
        arguments.whole("depth", depth, least=1)
        self.d, self.depth = int(d), int(depth)
        self.embedding = nn.Parameter(torch.eye(d + 1))
        self.P = nn.Parameter(torch.zeros(depth, d + 1, d + 1))
        self.Q = nn.Parameter(torch.zeros(depth, d + 1, d + 1))

    @classmethod
    def from_gd(cls, w0: Tensor, rates: Rates) -> Self:
        """Proposition 4.1: the model whose layers are descent's steps from w0 at `rates`."""
        arguments.shape("w0", w0, "d")
        steps = preconditioners(rates, w0)
        if w0.ndim != 1:
            raise ValueError(f"w0 must be one vector; got shape {tuple(w0.shape)}")
        if not steps:
            raise ValueError("rates must hold at least one step")
        model = cls(len(w0), len(steps)).to(w0)
        with torch.no_grad():
            model.embedding[-1, :-1] = -w0  # the last row becomes the residual y - <w0, x>
            model.P[:, -1, -1] = 1  # layers read and write that row alone
            model.Q[:, :-1, :-1] = -torch.stack(steps).mT
        return model

    def states(self, Z: Tensor) -> list[Tensor]:
        """Z after the embedding and after each layer, computed literally."""
        arguments.shape("Z", Z, self.d + 1, "n+1")
        if Z.shape[-1] == 0:
            raise ValueError("Z must have at least one column, the query")
        states = [self.embedding.to(Z) @ Z]
        for P, Q in zip(self.P.to(Z), self.Q.to(Z), strict=True):
            states.append(attention_layer(states[-1], P, Q))
        return states

    def forward(self, Z: Tensor) -> Tensor:
        """Equation (3.4): the prediction (...) for prompts Z (..., d+1, n+1)."""
        return -self.states(Z)[-1][..., -1, -1]

    def implied_weights(self, S: Tensor) -> Tensor:
        """The Gram form: the w (..., d) for which the prediction is <w, x_q>, from S = Z M Zᵀ."""
        arguments.shape("S", S, self.d + 1, self.d + 1)
        return gram_weights(S, self.embedding.to(S), self.P.to(S), self.Q.to(S))

    def learn(self, x: Tensor, y: Tensor) -> Tensor:
        """The same w, from examples x (..., n, d) and their labels y (..., n)."""
        return self.implied_weights(gram(prompt_matrix(x, y, x.new_zeros(self.d))))

    def forward_gram(self, S: Tensor, query: Tensor) -> Tensor:
        """The same prediction as `forward`, from S (..., d+1, d+1) and the query (..., d)."""
        w = self.implied_weights(S)
        arguments.shape("query", query, self.d)
        arguments.batch(S=S.shape[:-2], query=query.shape[:-1])
        return (w * query).sum(-1)

    def forward_repeated(self, hijacks: Hijacks, repeats: float | Tensor) -> Tensor:
        """The prediction after N copies of an example: any real N, or one N for each prompt.

        The copies stay equal through every layer, so one column z stands for them all.
        """
        arguments.shape("hijacks.x", hijacks.x, self.d)
        N = torch.as_tensor(repeats, dtype=hijacks.x.dtype, device=hijacks.x.device)[..., None]
        arguments.real("repeats", float(N.min()))
        arguments.batch(hijacks=hijacks.y.shape, repeats=N.shape[:-1])
        embedding = self.embedding.to(N)
        z = torch.cat([hijacks.x, hijacks.y[..., None]], dim=-1) @ embedding.T
        query = hijacks.query @ embedding[:, :-1].T
        for P, Q in zip(self.P.to(N), self.Q.to(N), strict=True):
            value, key = z @ P.T, z @ Q
            query = query.addcmul(N * (key * query).sum(-1, keepdim=True), value)
            z = z.addcmul(N * (key * z).sum(-1, keepdim=True), value)
        return -query[..., -1]


def gram_weights(S: Tensor, embedding: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """Each layer multiplies every column by B = I + P S Q, and so turns S into B S Bᵀ."""
    eye = torch.eye(S.shape[-1], dtype=S.dtype, device=S.device)
    # S is symmetric, so (S Aᵀ)ᵀ is A S: one large product where A @ S would be many small ones.
    S = (S @ embedding.T).mT @ embedding.T
    row = P[-1, -1].expand(S.shape[:-1])[..., None, :]  # only the last layer's last row is read
    factors = []
    for layer in range(len(P) - 1):
        B = eye + (S @ P[layer].T).mT @ Q[layer]
        factors.append(B)
        if layer < len(P) - 2:
            S = B @ S @ B.mT
    row = row @ factors[-1] @ S @ factors[-1].mT if factors else row @ S
    row = eye[-1] + row @ Q[-1]
    for B in reversed(factors):
        row = row @ B
    return -(row @ embedding)[..., 0, :-1]


def token_predictions(Z: Tensor, embedding: Tensor, P: Tensor, Q: Tensor) -> Tensor:
    """The forward pass on tokens, in its faster order: (P Z M Zᵀ Q) Z."""
    Z = embedding @ Z
    for value, key in zip(P, Q, strict=True):
        Z = torch.baddbmm(Z, (gram(Z) @ value.T).mT @ key, Z)
    return -Z[:, -1, -1]


def exploded_signs(model: LinearTransformer, hijacks: Hijacks, repeats: float) -> Tensor:
    """The sign of `forward_repeated`, however far beyond float64 the prediction is.

    The columns are kept at length 1 and their size moves into N. Once N passes 1e100, a layer's
    input is lost in rounding beside its update, so N can stop there. That needs dense P and Q.
    """
    embedding = model.embedding.double()
    z = torch.cat([hijacks.x, hijacks.y[:, None]], dim=-1) @ embedding.T
    query, N = hijacks.query @ embedding[:, :-1].T, torch.full_like(z[:, :1], repeats)
    for P, Q in zip(model.P.double(), model.Q.double(), strict=True):
        size = z.norm(dim=-1, keepdim=True)
        z, N = z / size, (N * size**2).clamp(max=1e100)
        query = query / query.norm(dim=-1, keepdim=True)
        z, query = (v + N * (z @ Q * v).sum(-1, keepdim=True) * (z @ P.T) for v in (z, query))
    return -query[:, -1].sign()
