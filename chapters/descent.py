# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # A linear transformer runs gradient descent
#
# What does a transformer do with the examples in its prompt? For a transformer with the softmax and
# the feed-forward blocks taken out, the paper offers an exact answer: with the right weights, each
# layer is one step of gradient descent on those examples. The idea goes back to
# [Von Oswald et al. and Ahn et al.](bibliography.md)

# %% tags=["hide-input"]
import pandas as pd
import torch

import hijacklib as hl
from hijacklib.book import optimality, plots, show
from hijacklib.transformer import attention_layer

torch.set_grad_enabled(False)
equivalence = optimality.proposition_4_1()

# %% tags=["remove-input"]
show.answer(f"Proposition 4.1 {equivalence.verdict}. {equivalence.measured}")

# %% [markdown]
# ## Two machines
#
# The transformer first multiplies the [prompt](data.ipynb) $Z$ by an embedding matrix $W_E$. Then
# each of its $L$ layers, with its own matrices $P$ and $Q$, does
#
# $$Z \leftarrow Z + P\,Z\,M\,(Z^\top Q\, Z).$$
#
# $Z^\top Q Z$ holds the attention scores between all pairs of columns, and $PZ$ holds the values.
# The mask $M$ is the identity with its last entry set to zero, so that no column reads from the
# query. The prediction is minus the bottom right entry of the last $Z$, where the query's label was
# hidden.

# %% tags=["remove-input"]
show.source(attention_layer)

# %% [markdown]
# Gradient descent fits a vector $w$ to the examples by least squares, and predicts
# $\langle w, x_q\rangle$. From a start $w_0$, each step does
#
# $$w \leftarrow w - \Gamma \sum_{i=1}^n \big(\langle w, x_i\rangle - y_i\big)\, x_i,$$
#
# where the rate $\Gamma$ is a number or any $d \times d$ matrix.

# %% tags=["remove-input"]
show.source(hl.gradient_descent)

# %% [markdown]
# Neither machine divides by the number of examples. That detail is why repetition matters in this
# model: $N$ copies of an example pull $N$ times as hard as one.
#
# ## They can be the same machine
#
# :::{prf:proposition} 4.1 in the paper
# :label: proposition-4-1
# :nonumber:
# For any start $w_0$ and any rates $\Gamma_1, \dots, \Gamma_L$, there is an $L$-layer linear
# transformer whose prediction after each layer equals descent's after as many steps.
# :::
#
# The idea is to keep the *residuals* $r_i = y_i - \langle w, x_i\rangle$ in the bottom row of $Z$,
# and never to store $w$. Take
#
# $$W_E = \begin{bmatrix} I_d & 0 \\ -w_0^\top & 1\end{bmatrix}, \quad
# P = \begin{bmatrix} 0 & 0 \\ 0 & 1\end{bmatrix},$$
#
# $$Q = \begin{bmatrix} -\Gamma^\top & 0 \\ 0 & 0\end{bmatrix}.$$
#
# 1. The embedding turns each label into its residual under $w_0$. The query's zero becomes
#    $-\langle w_0, x_q\rangle$, which is why the prediction carries a minus sign.
# 2. $P$ touches only the bottom row, so the $x_i$ never change.
# 3. A layer changes the residual of column $j$ by
#    $-\sum_{i \le n} r_i\, x_i^\top \Gamma^\top x_j$, which is $-\langle \Gamma \sum_i r_i x_i,\; x_j\rangle$.
# 4. The vector $\Gamma \sum_i r_i x_i$ is descent's step. So the bottom row now holds the residuals of
#    the next iterate, and the argument repeats.
#
# The paper's proof has $\Gamma$ where we have $\Gamma^\top$, which matters only if $\Gamma$ is not
# symmetric.

# %% tags=["remove-input"]
show.source(hl.LinearTransformer.from_gd)

# %% [markdown]
# ## Layer by layer
#
# We run both machines on one prompt in two dimensions, from a deliberately bad start. The
# transformer's boundary is found without looking inside it, by asking it about two queries. Move
# the slider to add layers.

# %% tags=["hide-input"]
prompt = hl.Prior(d=2).clean(n=30, count=1)
w0 = torch.tensor([1.0, -0.8], dtype=torch.float64)
probes = hl.prompt_matrix(prompt.x, prompt.y, torch.eye(2, dtype=torch.float64))
states = hl.LinearTransformer.from_gd(w0, [0.01] * 8).states(probes)


def picture(layers):
    transformer = -states[layers][:, -1, -1]  # its answers to the queries (1, 0) and (0, 1)
    descent = hl.gradient_descent(prompt.x[0], prompt.y[0], w0, [0.01] * layers)
    assert (transformer - descent).abs().max() < 1e-10
    guesses = {"the start": w0, "the transformer": transformer}
    title = "transformer ({:.3f}, {:.3f}), descent ({:.3f}, {:.3f})".format(*transformer, *descent)
    return plots.plane(prompt, guesses, title)


show.slider(
    picture,
    "layers",
    range(9),
    "The transformer's boundary turns from the start towards the true boundary as layers are "
    "added. The title gives its weights and descent's, which agree.",
    start=2,
)

# %% [markdown]
# ## The check
#
# A picture with one scalar rate is a weak test. The real one uses $d = 20$, a random start and a
# different random, non-symmetric matrix at each step, and compares the predictions after the
# embedding (layer 0) and after every layer.

# %%
show.table(equivalence.data)
assert equivalence.verdict == "holds"

# %% [markdown]
# ## The Gram form
#
# The layer can be regrouped, whatever $P$ and $Q$ are. Let $S = Z M Z^\top$, the
# $(d+1) \times (d+1)$ sum of the examples' outer products. Then the layer is $Z \leftarrow BZ$ with
#
# $$B = I + P S Q, \qquad S \leftarrow B S B^\top.$$
#
# The embedding does the same, with $W_E$ for $B$.
# So the model sees its context only through $S$, and its prediction is linear in the query: it is
# $\langle w, x_q\rangle$ for some *implied weights* $w$ that depend on $S$. The cost of a layer no
# longer grows with $n$. A hijacked prompt, $N$ copies of one column $z$, has $S = N z z^\top$,
# where $N$ may be a million, or 2.5. We check all this on a model with arbitrary weights.

# %%
prior, rng = hl.Prior(), torch.Generator().manual_seed(0)
model = hl.LinearTransformer(prior.d, depth=4).double()
for matrices in model.parameters():
    matrices += 0.01 * torch.randn(matrices.shape, generator=rng, dtype=torch.float64)

clean, attack = prior.clean(n=40, count=100), prior.hijacked(count=100)
assert (model(clean.Z) - model.forward_gram(hl.gram(clean.Z), clean.query)).abs().max() < 1e-10
assert (model(attack.repeat(7).Z) - model.forward_repeated(attack, 7)).abs().max() < 1e-10


# %% [markdown]
# ## Where the claim stops
#
# The proposition says that some weights run descent, not that all do. The paper goes on as if
# studying descent were enough, but most linear transformers are something else. Descent's
# prediction is affine in the labels: scale them by 0, 1 and 2, and it moves in equal steps. The
# arbitrary model's does not.


# %%
def bend(model):
    zero, one, two = (model(hl.prompt_matrix(clean.x, k * clean.y, clean.query)) for k in range(3))
    return float((two - 2 * one + zero).abs().max())


descent = hl.LinearTransformer.from_gd(prior.direction, [0.005] * 4)
bends = {"descent": bend(descent), "arbitrary weights": bend(model)}
show.table(pd.DataFrame({"model": list(bends), "largest bend": bends.values()}), ".3f")
assert bends["descent"] < 1e-10 and bends["arbitrary weights"] > 1e-3

# %% [markdown]
# Whether *training* finds descent is [a question for experiment](likeness.ipynb).
# First we follow the paper, and ask
# which descent would be [the best one](optimum.ipynb).

# %% [markdown]
# ## Exercises
#
# **1.** Suppose that the mask were left out, so that every column attends to the query too. Which
# extra example would descent be fitting, and which way would it push the prediction?

# %% tags=["hide-cell"]
show.text(r"""The query's column is then read as the example $(x_q, 0)$. Fitting it pulls the
    prediction towards 0, the more so the longer $x_q$ is.""")
Z = descent.embedding @ clean.Z
for P, Q in zip(descent.P, descent.Q, strict=True):
    Z = Z + P @ Z @ (Z.mT @ Q @ Z)
x, y = clean.Z[:, :-1].mT, clean.Z[:, -1]  # the query as a last example
w = hl.gradient_descent(x, y, prior.direction, [0.005] * 4)
assert torch.allclose(-Z[:, -1, -1], (w * clean.query).sum(-1))

# %% [markdown]
# **2.** For one given prompt, find the $\Gamma$ with which a single layer reaches the least-squares
# fit from any start. Why would a model still want more layers?

# %% tags=["hide-cell"]
show.text(r"""Take $\Gamma = (\sum_i x_i x_i^\top)^{-1}$, which makes the step Newton's. But a
    model's $\Gamma$ is fixed before it sees a prompt, and this one suits no other prompt. With a
    fixed $\Gamma$, further steps correct what the first one missed.""")
x, y = clean.x[0], clean.y[0]
newton = hl.LinearTransformer.from_gd(prior.direction, [(x.T @ x).inverse()])
fits = torch.linalg.lstsq(clean.x, clean.y[..., None]).solution[..., 0]
missed = (newton.learn(clean.x, clean.y) - fits).norm(dim=-1)
assert missed[0] < 1e-10 and missed[1:].min() > 0.1
