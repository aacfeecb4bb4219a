# %% [markdown]
# # 3. Why Gaussians
#
# A decision needs a density $p(x \mid k)$ for each class. Why start with the Gaussian, and how many
# parameters should it have?
#
# By the end, you will be able to:
#
# - say why many measurements are nearly Gaussian, and when their logs are;
# - count the parameters of a spherical, a diagonal and a full covariance;
# - choose among them for the number of rows that you have.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
rng = np.random.default_rng(SEED)

# %% [markdown]
# ## Sums become Gaussian
#
# By the central limit theorem, a measurement that adds up many small, independent effects is nearly
# Gaussian, whatever their shapes, so long as their variances are finite and none dominates. Here
# each effect is uniform.

# %% tags=["plot"]
figure, axes = plt.subplots(1, 3, figsize=(10, 2.8), sharey=True, layout="constrained")
x = np.linspace(-4, 4, 81)
for ax, count in zip(axes, (1, 2, 12), strict=True):
    total = rng.uniform(-1, 1, (50_000, count)).sum(axis=1) / np.sqrt(count / 3)
    ax.hist(total, x, density=True, color="silver", label="sums")
    ax.plot(x, stats.norm.pdf(x), "k--", lw=1, label="Gaussian")
    ax.set(title=f"effects: {count}", xlabel="standardised sum")
axes[0].set_ylabel("density")
axes[0].legend(frameon=False, fontsize="small")
plt.show()

# %% [markdown]
# *Figure 1. The sum of twelve uniform effects is hard to tell from a Gaussian. If effects multiply,
# as they often do in biology, it is the logarithm that becomes Gaussian.*
#
# ## Three shapes of covariance
#
# In $D$ dimensions, a Gaussian has a mean $\mu$ and a covariance matrix $\Sigma$:
#
# $$\log p(x) = -\frac{1}{2} (x - \mu)^\top \Sigma^{-1} (x - \mu)
#   - \frac{1}{2} \log \det \Sigma - \frac{D}{2} \log 2\pi.$$
#
# A *spherical* covariance has one variance. A *diagonal* one has $D$, and takes the features to be
# independent within a class, which is known as *naive Bayes*. A *full* one has $D (D + 1) / 2$
# numbers, since it also holds the correlations. We fit each to 150 rows from two known classes, by
# maximum likelihood, which the next lesson derives.

# %%
means = pd.DataFrame([[0, 0], [1.5, -1]], ["a", "b"], ["first", "second"])
covariances = [[[3, 1.4], [1.4, 1]], [[1.5, 0.5], [0.5, 0.4]]]
truth = bm.GaussianClassifier.from_parameters(means, covariances, "uniform")
X, y = truth.sample(150, random_state=SEED)
print(f"The least possible error is {bm.bayes_risk(truth).value:.1%}.")

# %% tags=["plot"]
figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), sharey=True, layout="constrained")
for ax, shape in zip(axes, ("spherical", "diagonal", "full"), strict=True):
    clf = bm.GaussianClassifier(covariance=shape, method="mle").fit(X, y)
    plots.decision_regions(clf, X, y, truth=truth, xlim=(-5, 5), ylim=(-4, 4), ax=ax)
    ax.set_title(f"{shape}: true error {bm.expected_risk(clf, truth).value:.1%}")
    ax.label_outer()
    ax.get_legend().set_visible(ax is axes[-1])
plt.show()

# %% [markdown]
# *Figure 2. The features rise together, and the means differ across that direction. Only the full
# covariance can use this, so its boundary is the closest to the true one.*
#
# The boundary is where the two log joint densities are equal, so it is quadratic in $x$. If the
# classes *share* one covariance, the quadratic terms cancel and the boundary is a line. That is
# linear discriminant analysis.

# %% [markdown]
# ## Recap
#
# - A sum of many small effects is nearly Gaussian, and so is the log of a product.
# - Gaussian classes have a quadratic boundary, which is a line if they share their covariance.
# - A richer covariance can come closer to the truth, but it needs more rows to do so.
#
# ## Exercises
#
# ### Exercise 1
#
# Can a wrong model with fewer parameters beat the true one? Make 100 training sets with 4 rows in
# each class, and 20 with 100, by drawing 400 rows from `truth` and keeping
# `X.groupby(y).head(size)`. Fit each of the three shapes by maximum likelihood, and also a full
# covariance with `shared_covariance=True`. Which errs least at each size, on average? Take the
# error as `1 - clf.score(X_test, y_test)`, on 5,000 new rows.

# %% tags=["solution"]
X_test, y_test = truth.sample(5_000, random_state=rng)
models = {
    "spherical": {"covariance": "spherical"},
    "diagonal": {"covariance": "diagonal"},
    "full": {},
    "full, shared": {"shared_covariance": True},
}
errors = []
for size in [4] * 100 + [100] * 20:
    X, y = truth.sample(400, random_state=rng)
    rows = X.groupby(y).head(size).index
    for name, settings in models.items():
        clf = bm.GaussianClassifier(method="mle", **settings).fit(X.loc[rows], y[rows])
        errors.append({"rows": size, "model": name, "error": 1 - clf.score(X_test, y_test)})
print("Mean error rate, by the rows in each class:")
print(pd.DataFrame(errors).pivot_table("error", "model", "rows", sort=False).round(3))

# %% [markdown] tags=["solution"]
# With four rows, the shared covariance wins although it is wrong: it keeps the correlation, and
# estimates three numbers in place of six. Dropping so strong a correlation does not pay even then.
# With 100 rows, the true model leads.

# %% [markdown]
# ### Exercise 2
#
# Multiply together 12 effects that are each uniform between 0.5 and 1.5, and repeat that 50,000
# times. Use `stats.skew` to tell whether the product or its log is nearer to a Gaussian, whose skew
# is 0.

# %% tags=["solution"]
product = rng.uniform(0.5, 1.5, (50_000, 12)).prod(axis=1)
print(f"The product's skew is {stats.skew(product):.1f}.")
print(f"Its log's skew is {stats.skew(np.log(product)):.1f}.")

# %% [markdown] tags=["solution"]
# The log is a sum, so it is nearly symmetric. For such a column, pass `warp="log"` to the
# classifier.

# %% [markdown]
# ### Exercise 3
#
# Draw 150 rows from `truth`, and fit each of the three shapes by maximum likelihood. Then multiply
# the first feature by 100, as a change of units would, and fit them again. For which shapes do the
# predicted classes of those rows change?

# %% tags=["solution"]
X, y = truth.sample(150, random_state=SEED)
rescaled = X * [100, 1]
for shape in ("spherical", "diagonal", "full"):
    clf = bm.GaussianClassifier(covariance=shape, method="mle")
    changed = clf.fit(X, y).predict(X) != clf.fit(rescaled, y).predict(rescaled)
    print(f"{shape:9} {changed.mean():.0%} of the predictions change")

# %% [markdown] tags=["solution"]
# Only the spherical model changes. It claims that all features vary equally, which can be true in
# only one set of units.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 2 on the Gaussian, and chapter 4 on
#   generative classifiers.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 2, on discriminants for normal classes.
