# %% [markdown]
# # 10. Other densities
#
# What if a class is not Gaussian? Histograms, kernels and neighbours assume less, and let the rows
# draw the shape.
#
# By the end, you will be able to:
#
# - estimate a density with a histogram, with kernels and with neighbours;
# - recognise too much and too little smoothing;
# - say when these beat a Gaussian, and when they lose to it.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import integrate, stats
from sklearn.datasets import make_moons

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
rng = np.random.default_rng(SEED)


def true_density(x: np.ndarray) -> np.ndarray:
    return 0.4 * stats.norm.pdf(x, -2, 0.5) + 0.6 * stats.norm.pdf(x, 1.5, 1)


X = pd.DataFrame({"x": np.r_[rng.normal(-2, 0.5, 80), rng.normal(1.5, 1, 120)]})
grid = pd.DataFrame({"x": np.linspace(-5, 6, 2_000)})


def show(densities: dict) -> None:
    """Draw fitted densities, and print how far each is from the truth."""
    for title, density in densities.items():
        gap = np.exp(density.score_samples(grid)) - true_density(grid["x"])
        print(f"{title:20} integrated squared error {integrate.trapezoid(gap**2, grid['x']):.4f}")
    plots.smoothing(densities, X, truth=true_density)[0].set_ylim(0, 0.7)
    plt.show()


# %% [markdown]
# ## One idea, three estimates
#
# If a small region of volume $V$ about $x$ holds $K$ of the $N$ rows, then
#
# $$p(x) \approx \frac{K}{N V}.$$
#
# A *histogram* fixes the regions as bins, and counts $K$. Narrow bins follow the accidents of the
# sample, which is *variance*. Wide bins blur what is real, which is *bias*. By default, the width
# is the one that best predicts each row from all the others.

# %%
auto = bm.HistogramDensity().fit(X)
show(
    {
        "bins of 0.05": bm.HistogramDensity(bin_width=0.05).fit(X),
        f"bins of {np.diff(auto.edges_[0]).min():.2f}, chosen": auto,
        "bins of 3": bm.HistogramDensity(bin_width=3).fit(X),
    }
)

# %% [markdown]
# *Figure 1. Histograms that are too rough, about right and too smooth.*
#
# A *kernel* estimate, or Parzen window, centres a bump of width $h$ on every row:
#
# $$p(x) = \frac{1}{N} \sum_{i=1}^{N} \mathcal{N}(x \mid x_i, h^2).$$

# %%
auto = bm.KernelDensity().fit(X)
show(
    {
        "h = 0.02": bm.KernelDensity(bandwidth=0.02).fit(X),
        f"h = {auto.bandwidth_.item():.2f}, chosen": auto,
        "h = 1.5": bm.KernelDensity(bandwidth=1.5).fit(X),
    }
)

# %% [markdown]
# *Figure 2. Kernels have no edges, but the same trade between variance and bias.*
#
# The *nearest-neighbour* estimate fixes $K$, and grows $V$ until it holds that many rows. Its tails
# fall only as $1 / |x|$, so it does not integrate to 1.

# %%
auto = bm.NeighborDensity().fit(X)
show(
    {
        "K = 4": bm.NeighborDensity(4).fit(X),
        f"K = {auto.n_neighbors_}, chosen": auto,
        "K = 150": bm.NeighborDensity(150).fit(X),
    }
)

# %% [markdown]
# *Figure 3. Neighbours smooth most where rows are scarce. In all three figures, the amount of
# smoothing matters more than the method.*
#
# ## Classifying with them
#
# Any density can serve as $p(x \mid k)$ in Bayes' theorem. If all classes share one volume that
# holds $K$ rows, of which $K_k$ are in class $k$, the posterior is simply $K_k / K$. That is the
# nearest-neighbour rule.

# %%
models = {
    "Gaussian": bm.GaussianClassifier(),
    "kernels": bm.DensityClassifier(bm.KernelDensity()),
    "neighbours": bm.NeighborClassifier(),
}
X_train, y_train = make_moons(200, noise=0.15, random_state=SEED)
X_test, y_test = make_moons(3_000, noise=0.15, random_state=SEED + 1_000)
wrong = {name: 1 - clf.fit(X_train, y_train).score(X_test, y_test) for name, clf in models.items()}

# %% tags=["plot"]
figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), sharey=True, layout="constrained")
for ax, (name, clf) in zip(axes, models.items(), strict=True):
    plots.decision_regions(clf, X_train, y_train, ax=ax)
    ax.set_title(f"{name}: {wrong[name]:.1%} wrong")
    ax.label_outer()
    ax.get_legend().set_visible(ax is axes[-1])
plt.show()

# %% [markdown]
# *Figure 4. No pair of Gaussians can follow these classes. The errors are on 3,000 new cases.*

# %% [markdown]
# ## Recap
#
# - Histograms, kernels and neighbours all estimate a density as a share of the rows over a volume.
# - Too little smoothing gives variance, and too much gives bias. Leaving each row out in turn finds
#   a balance.
# - With enough rows they can follow any shape, but enough grows quickly with the number of
#   features.
#
# ## Exercises
#
# ### Exercise 1
#
# Add 5, and then 30, columns of standard normal noise to the two moons. Which of the three models
# suffers most?

# %% tags=["solution"]
errors = {}
for count in (0, 5, 30):
    train = np.c_[X_train, rng.normal(size=(len(X_train), count))]
    test = np.c_[X_test, rng.normal(size=(len(X_test), count))]
    errors[count] = {
        name: 1 - clf.fit(train, y_train).score(test, y_test) for name, clf in models.items()
    }
print("Error rate, by the number of idle columns:")
print(pd.DataFrame(errors).round(3))

# %% [markdown] tags=["solution"]
# Kernels suffer most, and neighbours too lose all of their lead. In many dimensions no row is near
# another, and distances are made mostly of noise. This is the *curse of dimensionality*. The
# Gaussian was wrong from the start, but it suffers far less.

# %% [markdown]
# ### Exercise 2
#
# Why not choose the bandwidth by maximum likelihood? Fit kernels of bandwidth 0.001, 0.03, 0.3 and
# 3 to every second row of `X`. Use `score` for the mean log density of those rows, and of the
# others.

# %% tags=["solution"]
for h in (0.001, 0.03, 0.3, 3):
    density = bm.KernelDensity(bandwidth=h).fit(X[::2])
    print(f"h = {h:5}: own rows {density.score(X[::2]):6.2f}, others {density.score(X[1::2]):9.2f}")

# %% [markdown] tags=["solution"]
# On its own rows the narrowest kernel always wins, since each row sits on its own spike. Only other
# rows can judge a bandwidth.

# %% [markdown]
# ### Exercise 3
#
# Integrate the kernel estimate and the neighbour estimate of `X` numerically, from -10 to 10 and
# from -1,000 to 1,000. Use the default smoothing, and a grid of 100,001 points, since a coarse one
# would miss the peaks. Which one is a density?

# %% tags=["solution"]
for density in (bm.KernelDensity().fit(X), bm.NeighborDensity().fit(X)):
    for reach in (10, 1_000):
        points = pd.DataFrame({"x": np.linspace(-reach, reach, 100_001)})
        area = integrate.trapezoid(np.exp(density.score_samples(points)), points["x"])
        print(f"{type(density).__name__:15} within {reach:5,}: {area:.2f}")

# %% [markdown] tags=["solution"]
# The kernels integrate to 1. The neighbours' area keeps growing with the log of the range, so they
# cannot be sampled. They can still classify, since only the ratio between the classes matters.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 2, on nonparametric methods.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 4, on Parzen windows and neighbours.
