# %% [markdown]
# # 5. Prior, posterior and predictive
#
# Bayes' theorem works on parameters just as it does on classes. This lesson follows one mean from
# before the first row to a prediction of the next, and then watches a classifier learn.
#
# By the end, you will be able to:
#
# - update a conjugate prior by hand, and state its strength in rows;
# - tell the posterior of a parameter from the predictive of a new case;
# - fit a classifier that learns as its rows arrive.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.animation import FuncAnimation
from scipy import stats

import bayesmodels as bm
from bayesmodels import plots

SEED = 0

# %% [markdown]
# ## From prior to posterior
#
# A machine fills bags whose weights have a known standard deviation of $\sigma = 2$ grams. We
# believe that its mean $\mu$ is near $m_0 = 50$, as firmly as if we had weighed $\kappa = 1$ bag.
# That is the *prior*, $\mathcal{N}(m_0, \sigma^2 / \kappa)$. After $n$ bags with mean $m$, the
# *posterior* is the prior times the likelihood, normalised:
#
# $$p(\mu \mid \text{data}) = \mathcal{N}(m_n, \sigma^2 / (\kappa + n)), \qquad
#   m_n = \frac{\kappa\, m_0 + n\, m}{\kappa + n}.$$
#
# It is Gaussian again, which is why this prior is called *conjugate*.

# %%
bags = np.array([54.9, 51.6, 53.8, 50.2, 55.7, 52.4, 53.1, 56.0, 51.3, 52.9, 54.2, 51.9])
sigma, kappa, m_0 = 2, 1, 50
sizes = {0: "#BBBBBB", 1: "#56B4E9", 3: "#0072B2", 12: "#222222"}
beliefs = pd.DataFrame(
    {
        "mean": [(kappa * m_0 + bags[:n].sum()) / (kappa + n) for n in sizes],
        "sd of the mean": [sigma / np.sqrt(kappa + n) for n in sizes],
    },
    pd.Index(sizes, name="bags"),
)

# %% tags=["plot"]
x = np.linspace(42, 60, 400)
figure, ax = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
for n, (mean, sd) in beliefs.iterrows():
    ax.plot(x, stats.norm.pdf(x, mean, sd), color=sizes[n], label=f"n = {n}")
ax.set(xlabel="mean weight (g)", ylabel="posterior density")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. The posterior starts as the prior, moves towards the data and narrows without limit.*
#
# ## From posterior to predictive
#
# A decision concerns the next bag, and not $\mu$. Its *predictive* density averages the Gaussian
# over the posterior, so two variances add:
#
# $$p(x \mid \text{data}) = \int p(x \mid \mu)\, p(\mu \mid \text{data})\, d\mu
#   = \mathcal{N}(m_n, \sigma^2 + \sigma^2 / (\kappa + n)).$$

# %%
beliefs["sd of the next bag"] = np.hypot(sigma, beliefs["sd of the mean"])
print(beliefs.round(2))

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
for n, (mean, _, sd) in beliefs.iterrows():
    ax.plot(x, stats.norm.pdf(x, mean, sd), color=sizes[n], label=f"n = {n}")
ax.set(xlabel="weight of the next bag (g)", ylabel="predictive density")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 2. The predictive narrows too, but never below the 2 grams by which the bags truly vary.*
#
# `ConjugatePrior` is this prior, together with one for the variance. Its `mean_strength` is
# $\kappa$. A huge `strength` says that the variance is known, and gives the table's last row.

# %%
known = bm.ConjugatePrior(mean=m_0, mean_strength=kappa, covariance=sigma**2, strength=1e6)
density = bm.GaussianDensity(prior=known, random_state=SEED).fit(bags[:, None])
print(density.summary().loc["mu", ["mean", "sd"]].round(2))

# %% [markdown]
# ## Watching rows arrive
#
# With two features and two classes, the same update runs on each class's mean and covariance. A
# prior that owes nothing to the data can decide before any row has come, and `partial_fit` adds the
# rows as they do. This one expects both classes at the origin, so it starts by rejecting all cases.
# With `pooling=0`, the classes borrow nothing from each other.

# %%
means = pd.DataFrame([[1.2, 0.8], [-1, -0.5]], ["ill", "well"], ["first marker", "second marker"])
covariances = [[[1.5, -0.5], [-0.5, 1.2]], [[1, 0.3], [0.3, 0.8]]]
truth = bm.GaussianClassifier.from_parameters(means, covariances, "uniform")
X, y = truth.sample(256, random_state=SEED)
loss = bm.Loss.zero_one(truth.classes_).with_reject(0.2)
prior = bm.ConjugatePrior(pooling=0, strength=3, mean=0, mean_strength=0.2, covariance=1.5)


def fit_first(n: int) -> bm.GaussianClassifier:
    clf = bm.GaussianClassifier(
        prior=prior, class_prior="uniform", temperature=1, random_state=SEED
    )
    return clf.partial_fit(X[:n], y[:n], classes=truth.classes_)


for n in (0, 8, 256):
    risk = bm.expected_risk(fit_first(n), truth, loss).value
    print(f"After {n:3} rows the true risk is {risk:.3f}.")
print(f"The least possible risk is {bm.bayes_risk(truth, loss).value:.3f}.")

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7.5, 4.2))
figure.subplots_adjust(left=0.09, right=0.76, bottom=0.12)


def draw(n: int) -> None:
    ax.clear()
    frame = {"xlim": (-5, 5), "ylim": (-4, 4), "truth": truth, "ax": ax}
    plots.decision_regions(fit_first(n), X[:n], y[:n], loss, **frame)
    ax.set_title(f"Rows seen: {n}")


frames = [0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256]
animation = FuncAnimation(figure, draw, frames, interval=700)
Path("figures").mkdir(exist_ok=True)
animation.save("figures/rows_arriving.gif", writer="pillow")
plt.close(figure)
plt.rcParams["animation.html"] = "jshtml"
animation  # noqa: B018 (a notebook shows it with a player)

# %% [markdown]
# *Figure 3. Press play. As rows arrive, the grey zone of rejection closes in on the one that the
# true classes would give. Run as a script, the lesson saves this as `figures/rows_arriving.gif`.*
#
# ## Try it yourself
#
# `bm.plots.explore()` opens the same problem in a window, where you click to add rows and drag the
# costs. In a notebook, install `ipympl` and run `%matplotlib widget` first. Remove all the rows,
# draw some from the truth, and switch between the posterior and the MLE.

# %%
explorer = plots.explore(show=False)
plt.show()

# %% [markdown]
# *Figure 4. The explorer. On this page it is a still picture.*

# %% [markdown]
# ## Recap
#
# - A conjugate prior acts as so many imaginary rows, and real rows outweigh it in time.
# - The posterior of a mean narrows without limit. The predictive narrows only to the true spread.
# - A prior that is stated in full lets a model decide, and decline to decide, before it has any
#   rows.
#
# ## Exercises
#
# ### Exercise 1
#
# An engineer is sure that the mean is 50, as if from $\kappa = 30$ bags. If the bags average 53,
# how many does it take to bring the posterior's mean within half a gram of that?

# %% [markdown] tags=["solution"]
# The posterior's mean falls short by $3 \kappa / (\kappa + n)$, which is 0.5 at $n = 5 \kappa$. So
# the engineer needs 150 bags, where we needed 5. A prior's strength is counted in rows, and it
# takes rows to overrule it.

# %% tags=["solution"]
firm = bm.ConjugatePrior(mean=m_0, mean_strength=30, covariance=sigma**2, strength=1e6)
more_bags = np.linspace(50, 56, 150)[:, None]
print(f"After 150 bags: {bm.GaussianDensity(prior=firm).fit(more_bags).means_.item():.2f}")

# %% [markdown]
# ### Exercise 2
#
# After all 12 bags, what is the probability that the machine's mean is below 51 grams? What is the
# probability that the next bag is? Use the table `beliefs`.

# %% tags=["solution"]
last = beliefs.loc[12]
for spread in ("sd of the mean", "sd of the next bag"):
    print(f"With the {spread}: {stats.norm.cdf(51, last['mean'], last[spread]):.4f}")

# %% [markdown] tags=["solution"]
# We are all but sure of the mean, and yet about one bag in six will be that light. A promise about
# bags needs the predictive.

# %% [markdown]
# ### Exercise 3
#
# Yesterday's posterior is today's prior. Update the lesson's prior by hand with the first six bags.
# Then take the result as a new $m_0$ and $\kappa$, and update it with the last six. Do you get the
# posterior of all twelve?

# %% tags=["solution"]
centre, strength = m_0, kappa
for batch in (bags[:6], bags[6:]):
    centre = (strength * centre + batch.sum()) / (strength + len(batch))
    strength += len(batch)
print(f"In two steps: {centre:.3f} +- {sigma / np.sqrt(strength):.3f}")
print("At once:      {:.3f} +- {:.3f}".format(*beliefs.loc[12]))

# %% [markdown] tags=["solution"]
# They are equal, because the posterior depends on the rows only through their count and their sum.
# That is how `partial_fit` can forget the rows.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 2, on inference for the Gaussian.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 3, on Bayesian parameter estimation.
