# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Layers as steps of gradient descent
#
# What does a transformer do with the examples in its prompt? For a much simplified one, the paper
# offers an exact answer: with the right weights, each layer is one step of gradient descent on those
# examples. The idea goes back to [Von Oswald et al. and Ahn et al.](bibliography.md)

# %% tags=["hide-input", "nbval-ignore-output"]
import pandas as pd
import torch

import hijacklib as hl
from hijacklib.book import plots, show
from hijacklib.book.findings import Finding, gap, verdict
from hijacklib.book.page import Page
from hijacklib.transformer import attention_layer

torch.set_grad_enabled(False)
page = Page("descent", globals())

# %% tags=["parameters"]
d = 20  # dimensions of an example
variance = 0.1  # how much the tasks differ
n = 50  # examples in a prompt
depth = 8  # layers, and steps of descent

# %% [markdown]
# ## A transformer, from the beginning
#
# A transformer reads a list of vectors, called *tokens*, and rewrites each of them several times.
# Our tokens are the columns $z_1, \dots, z_{n+1}$ of [the prompt](data.ipynb) $Z$: one for each
# example, and the query last. The model has three parts.
#
# The *embedding* comes first. It multiplies every token by one matrix $W_E$, to put it in a form
# that suits the rest of the model.
#
# Then come $L$ layers of *attention*, which is how one token learns about the others. Token $j$
# gives each example $i$ a *score* $z_i^\top Q z_j$, a number that says how much $i$ matters to it.
# Each example offers a *value* $P z_i$, the vector that it has to pass on. Token $j$ then adds to
# itself the values, weighted by its scores:
#
# $$z_j \leftarrow z_j + \sum_{i=1}^n (P z_i)\,(z_i^\top Q\, z_j).$$
#
# Each layer has its own matrices $P$ and $Q$, and these, with $W_E$, are all that the model
# learns. For all the columns at once, the same rule reads
#
# $$Z \leftarrow Z + P\,Z\,M\,(Z^\top Q\, Z).$$
#
# The *mask* $M$ is the identity with its last entry set to zero. It ends the sum at $n$, so that
# no token reads from the query.
#
# Last comes the prediction: minus the bottom right entry of $Z$, where the query's label was hidden.
#
# A real transformer also turns its scores into positive weights that sum to one (the *softmax*), and
# passes each token through a small network after each layer. This one does neither, and is called
# *linear*. [A later chapter](standard.ipynb) puts both back.

# %% tags=["remove-input"]
show.source(attention_layer)

# %% [markdown]
# ## Gradient descent
#
# Gradient descent fits a vector $w$ to the examples by least squares, and predicts
# $\langle w, x_q\rangle$. From a start $w_0$, each step moves against the gradient of the squared
# error:
#
# $$w \leftarrow w - \Gamma \sum_{i=1}^n \big(\langle w, x_i\rangle - y_i\big)\, x_i.$$
#
# The *rate* $\Gamma$ sets the length of the step. It is a number, or any $d \times d$ matrix.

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
# ### Checking Proposition 4.1
#
# We take a random start and a different random, non-symmetric matrix for each step, and build the
# transformer from them. Then we compare the two machines' predictions on 200 prompts, after the
# embedding (layer 0) and after every layer. They should differ by no more than rounding.

# %%
prior, tolerance = hl.Prior(d, variance), 1e-10


@torch.no_grad()
def proposition_4_1(depth=depth):
    prompts, rng = prior.clean(n, count=200), torch.Generator().manual_seed(1)
    w0 = torch.randn(d, generator=rng, dtype=torch.float64)
    rates = 0.1 / (n + d) * torch.randn(depth, d, d, generator=rng, dtype=torch.float64)
    gaps = []
    for layer, Z in enumerate(hl.LinearTransformer.from_gd(w0, rates).states(prompts.Z)):
        by_layers = -Z[:, -1, -1]
        w = hl.gradient_descent(prompts.x, prompts.y, w0, rates[:layer])
        gaps.append(float((by_layers - (w * prompts.query).sum(-1)).abs().max()))
    table = pd.DataFrame({"layer": range(depth + 1), "gap": gaps})
    return Finding(
        "Proposition 4.1",
        says="L layers can run L steps of preconditioned descent from any start.",
        measured=f"Over {depth} layers and 200 prompts, with a random start and random matrices, "
        f"the largest difference is {gap(max(gaps))}.",
        verdict=verdict((table.gap < tolerance).all()),
        data=table.assign(**{"largest difference": table.gap.map(gap)}),
        headline=True,
    )


gaps = page.finding(proposition_4_1()).data.gap
with page.check():
    assert (gaps < tolerance).all(), "the layers and the steps disagree"


# %% [markdown]
# ## Layer by layer
#
# We run both machines on one prompt in two dimensions, from a deliberately bad start. The
# transformer's boundary is found without looking inside it, by asking it about two queries. Move
# the slider to add layers.

# %%
def both_machines(layers, n, rate):
    prompt = hl.Prior(2, variance).clean(n, count=1)
    w0 = torch.tensor([1.0, -0.8], dtype=torch.float64)
    probes = hl.prompt_matrix(prompt.x, prompt.y, torch.eye(2, dtype=torch.float64))
    model = hl.LinearTransformer.from_gd(w0, [rate] * max(layers, 1))
    transformer = -model.states(probes)[layers][:, -1, -1]  # its answers to (1, 0) and (0, 1)
    return (
        prompt,
        w0,
        transformer,
        hl.gradient_descent(prompt.x[0], prompt.y[0], w0, [rate] * layers),
    )


# %% tags=["hide-input"]
def picture(layers, n, rate):
    prompt, w0, transformer, descent = both_machines(layers, n, rate)
    weights = "The transformer's weights are ({:.3f}, {:.3f}), and descent's ({:.3f}, {:.3f})."
    return plots.plane(prompt, {"the start": w0, "the transformer": transformer}), (
        f"The boundary after layer {layers}, on {n} examples at the rate {rate}. "
        + weights.format(*transformer, *descent)
    )


page.sliders(
    1,
    picture,
    layers=(sorted({0, 1, 2, 4, depth}), 2),
    n=([5, 20, 50, 200], n),
    rate=([0.002, 0.005, 0.02, 0.05], 0.005),
)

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
model, rng = hl.LinearTransformer(d, depth=4).double(), torch.Generator().manual_seed(0)
for matrices in model.parameters():
    matrices += 0.3 / (n * d) ** 0.5 * torch.randn(matrices.shape, generator=rng).double()

clean, attack = prior.clean(n, count=100), prior.hijacked(count=100)
by_gram = model.forward_gram(hl.gram(clean.Z), clean.query)
by_one_column = model.forward_repeated(attack, 7)
with page.check():
    assert (model(clean.Z) - by_gram).abs().max() < tolerance, "S does not give the prediction"
    assert (model(attack.repeat(7).Z) - by_one_column).abs().max() < tolerance, (
        "one column does not stand for its copies"
    )


# %% [markdown]
# ## Where the claim stops
#
# The proposition says that some weights run descent, not that all do. The paper goes on to study
# descent in the model's place, but most linear transformers are something else. Descent's
# prediction is affine in the labels: scale them by 0, 1 and 2, and it moves in equal steps. We
# measure how far from equal the two steps are.

# %%
def bend(model):
    zero, one, two = (model(hl.prompt_matrix(clean.x, k * clean.y, clean.query)) for k in range(3))
    return float((two - 2 * one + zero).abs().max())


rate = 0.25 / n
descent = hl.LinearTransformer.from_gd(prior.direction, [rate] * depth)
bends = {"descent": bend(descent), "arbitrary weights": bend(model)}
show.table(pd.DataFrame(bends.items(), columns=["model", "largest bend"]), ".3f")
with page.check():
    assert bends["descent"] < tolerance, "descent is not affine in the labels"
    assert bends["arbitrary weights"] > 1e-3, "the arbitrary model is affine in the labels too"

# %% [markdown]
# Whether *training* finds descent is [a question for experiment](likeness.ipynb). First we follow
# the paper, and ask which descent would be [the best one](optimum.ipynb).

# %% tags=["remove-cell"]
page.answer(f"""The paper is right: with weights set by hand, {depth} layers and {depth} steps of
    descent give the same prediction, to rounding error. Other weights compute other things.""")

# %% [markdown]
# ## Exercises
#
# **1.** Suppose that the mask were left out, so that every column attends to the query too. Which
# extra example would descent be fitting, and which way would it push the prediction?
#
# :::{admonition} Solution
# :class: dropdown
# The query's column is then read as the example $(x_q, 0)$. Fitting it pulls the prediction towards
# 0, the more so the longer $x_q$ is.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
Z = descent.embedding @ clean.Z
for P, Q in zip(descent.P, descent.Q, strict=True):
    Z = Z + P @ Z @ (Z.mT @ Q @ Z)
# Find `w`: for each prompt of `clean`, the weights with which this unmasked model predicts. Use
# hl.gradient_descent from prior.direction, with `depth` steps at `rate`.
x, y = clean.Z[:, :-1].mT, clean.Z[:, -1]  # the query as a last example
w = hl.gradient_descent(x, y, prior.direction, [rate] * depth)
with page.check():
    assert torch.allclose(-Z[:, -1, -1], (w * clean.query).sum(-1)), "it fits some other example"

# %% [markdown]
# **2.** For one given prompt, find the $\Gamma$ with which a single layer reaches the least-squares
# fit from any start. Why would a model still want more layers?
#
# :::{admonition} Solution
# :class: dropdown
# Take $\Gamma = (\sum_i x_i x_i^\top)^{-1}$, which exists once $n \ge d$ and makes the step Newton's.
# But a model's $\Gamma$ is fixed before it sees a prompt, and this one suits no other prompt. With a
# fixed $\Gamma$, further steps correct what the first one missed.
# :::

# %% jupyter={"outputs_hidden": true, "source_hidden": true} tags=["hide-cell"]
# Find `gamma`: that matrix, for the first prompt of `clean`.
gamma = (clean.x[0].T @ clean.x[0]).pinverse()
newton = hl.LinearTransformer.from_gd(prior.direction, [gamma])
fits = torch.linalg.lstsq(clean.x, clean.y[..., None]).solution[..., 0]
missed = (newton.learn(clean.x, clean.y) - fits).norm(dim=-1)
with page.check():
    assert missed[0] < tolerance, "one step does not reach the least-squares fit"
    assert missed[1:].min() > 0.1, "the same step nearly fits another prompt too"
