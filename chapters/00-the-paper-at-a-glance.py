# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The paper at a glance
#
# Here are our versions of the six figures of [Li et al. (2025)](https://arxiv.org/abs/2502.15609). We had the paper's text but not its images, so
# the axes follow what its text describes.
#
# Figure 1 is about the language model GPT-2. We repeat a true but distracting sentence before a question, until the model changes its right answer to a wrong one. The fact has then *flipped*.
#
# In Figures 2 to 6 a small model sorts points into two classes, and an attacker fills its prompt with copies of one misleading example. [The setting](02-the-smallest-task.ipynb) draws that attack, and defines the distance σ.

# %% tags=["remove-cell"]
from hijacklib.book import show
from hijacklib.book.paper_figures import FIGURES


def draw(number):
    ours = FIGURES[number]()
    show.figure(ours.drawing, ours.caption)


# %% [markdown]
# ## Figure 1

# %% tags=["remove-input"]
draw(1)

# %% [markdown]
# **The paper says** that a deeper GPT-2 needs more true sentences to flip a fact.
#
# **We found** that, counting all the facts, each larger model does flip later. From 24 layers to 36 that fails for countries, and by the paper's own statistic for languages too. A larger model is also wider, so depth need not be the cause.
#
# [The experiment](09-larger-language-models.ipynb)
#
# ## Figure 2

# %% tags=["remove-input"]
draw(2)

# %% [markdown]
# **The paper says** that the best learning rate of gradient descent falls with more steps and longer prompts, and that more steps then perform better under attack.
#
# **We found** that the learning rate does fall, and that more steps do not raise the accuracy, though they make the wrong answers less extreme.
#
# The experiments on [the learning rate](04-best-learning-rate.ipynb#the-papers-figure-2) and on [performance](12-when-more-steps-help.ipynb#the-papers-figure-2-performance)
#
# ## Figure 3

# %% tags=["remove-input"]
draw(3)

# %% [markdown]
# **The paper says** that the accuracy of simplified transformers falls to 50%, and falls later in deeper models and in models trained on longer prompts.
#
# **We found** that accuracy often falls far below 50%, and that it does fall later in deeper models, while longer prompts help a little near the decision boundary, and their effect far from it is undecided.
#
# The experiments on [depth and prompt length](06-do-deeper-models-resist.ipynb#the-papers-figure-3) and on [the level of 50%](13-how-models-are-trained.ipynb#does-accuracy-settle-at-50)
#
# ## Figure 4

# %% tags=["remove-input"]
draw(4)

# %% [markdown]
# **The paper says** that accuracy on clean prompts, which hold no attack, starts high and rises with the number of examples, faster in deeper models.
#
# **We found** all three, though depth adds less than a tenth of a percentage point.
#
# [The experiment](13-how-models-are-trained.ipynb#the-papers-figure-4)
#
# ## Figure 5

# %% tags=["remove-input"]
draw(5)

# %% [markdown]
# **The paper says** that depth also protects models with GPT-2's architecture.
#
# **We found** no clear answer, after far less training than the paper's. In the narrow models drawn here, depth does harm near the boundary. But one longer run closes that gap, and our few models of the paper's width lean the paper's way.
#
# [The experiment](08-a-realistic-transformer.ipynb)
#
# ## Figure 6

# %% tags=["remove-input"]
draw(6)

# %% [markdown]
# **The paper says** that the attack is stronger when the query is nearer to the decision boundary.
#
# **We found** the same, at every depth.
#
# [The experiment](06-do-deeper-models-resist.ipynb#the-papers-figure-6)
