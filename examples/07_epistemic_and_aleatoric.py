# %% [markdown]
# # 7. Epistemic and aleatoric uncertainty
#
# Would more data settle this case? Uncertainty has two sources. *Aleatoric* uncertainty comes from
# overlap between the classes, and stays however much we learn. *Epistemic* uncertainty is our
# ignorance of the parameters, and goes with more rows.
#
# By the end, you will be able to:
#
# - split the uncertainty about a case into its two parts, and say what lowers each;
# - explain why neither part detects an outlier;
# - judge whether more rows are worth their price.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
means = pd.DataFrame([[0, 0], [2.5, 0.5]], ["a", "b"], ["first", "second"])
truth = bm.GaussianClassifier.from_parameters(means, [np.eye(2), 2 * np.eye(2)], "uniform")

# One weak prior, fixed before any row is seen, serves the whole lesson.
prior = bm.ConjugatePrior(pooling=0, strength=3, mean=[1, 0], mean_strength=0.1, covariance=1.5)


def fit(size: int, seed: int) -> tuple[bm.GaussianClassifier, pd.DataFrame, np.ndarray]:
    X, y = truth.sample(size, random_state=seed)
    clf = bm.GaussianClassifier(
        prior=prior, class_prior="uniform", temperature=1, draws=100, random_state=seed
    )
    return clf.partial_fit(X, y, classes=truth.classes_), X, y


# %% [markdown]
# ## Measuring uncertainty
#
# The *entropy* of a case's class probabilities is $H[p] = -\sum_k p_k \log p_k$. With natural
# logarithms its unit is the *nat*. Certainty is 0 nats, and a fair coin is $\log 2 = 0.69$ nats,
# which is one bit.
#
# Each value of the parameters $\theta$ gives probabilities $p_\theta$, and we predict with their
# posterior mean $\bar p$. The total uncertainty $H[\bar p]$ splits into two terms:
#
# $$H[\bar p] = \mathrm{E}_\theta\, H[p_\theta]
#   + \mathrm{E}_\theta\, \mathrm{KL}(p_\theta \,\|\, \bar p).$$
#
# The first is aleatoric: the uncertainty that we expect to be left with, if we were told $\theta$.
# The second is epistemic: how far the plausible values of $\theta$ disagree. It uses the
# *Kullback-Leibler divergence*, which is zero when two sets of probabilities are equal, and
# positive otherwise:
#
# $$\mathrm{KL}(p \,\|\, q) = \sum_k p_k \log \frac{p_k}{q_k}.$$
#
# The epistemic part is also called the *mutual information* between the class and $\theta$, since
# it is what either would tell us about the other. Both averages are over the posterior given the
# training rows and the new case's $x$.

# %% tags=["plot"]
figure, axes = plt.subplots(3, 3, figsize=(11, 8.5), layout="constrained")
for row, size in zip(axes, (12, 60, 600), strict=True):
    plots.uncertainty_maps(*fit(size, SEED), xlim=(-5, 8), ylim=(-5, 6), vmax=np.log(2), ax=row)
    row[0].set_title(f"total, with {size} rows")
plt.show()

# %% [markdown]
# *Figure 1. All nine maps share one scale, so in each row the second and third add up to the first.
# The epistemic part lies where the plausible boundaries disagree, and it fades as rows are added.
# It is not simply where rows are scarce: the empty right side is white, because every draw calls it
# b. The aleatoric part settles on the border between the classes.*
#
# ## Only one part goes away
#
# We average both parts over new cases from the true classes, and over ten training sets.

# %%
new = truth.sample(300, random_state=SEED + 1_000)[0]
seeds = range(10 * SEED, 10 * SEED + 10)
fits = {size: [fit(size, seed)[0] for seed in seeds] for size in (12, 60, 600, 6_000)}


def mean_doubt(cases: pd.DataFrame, size: int) -> pd.DataFrame:
    splits = [bm.to_frame(clf.uncertainty(cases))[["aleatoric", "epistemic"]] for clf in fits[size]]
    return sum(splits) / len(splits)


by_size = {size: mean_doubt(new, size) for size in fits}
print(pd.DataFrame({size: split.mean() for size, split in by_size.items()}).round(4))
print(f"The true classes leave {truth.uncertainty(new)['aleatoric'].mean():.4f} nats.")
plots.uncertainty_by_size(by_size)
plt.show()

# %% [markdown]
# *Figure 2. Once the prior has been outweighed, ten times the rows leave a tenth of the epistemic
# uncertainty. The aleatoric uncertainty stays. To lower that, measure something else.*
#
# ## Neither part detects an outlier
#
# Far from all the rows, the class with the wider spread wins. With few rows we cannot tell which
# that is, so there is epistemic uncertainty. With many rows every draw agrees, and the model is
# certain about an absurd case. Both parts assume that the case belongs to one of the classes.
# `typicality` checks that assumption: it is the chance that a true member would lie farther out.

# %%
absurd = pd.DataFrame([[30, 30]], columns=means.columns)
report = pd.concat({size: mean_doubt(absurd, size) for size in fits}).droplevel(1)
report["typicality"] = [np.mean([clf.typicality(absurd) for clf in fits[size]]) for size in fits]
print(report.rename_axis("rows").round(3))

# %% [markdown]
# ## What are more rows worth?
#
# Given a loss, `uncertainty` also makes the split in its units. A case's `epistemic_loss` is what
# knowing the parameters would save. Its mean over future cases is the most that any number of rows
# could save, and `value_of_rows` forecasts how much of that a given number would. Suppose that an
# error costs 1, a labelled row costs 0.2, and the rule will decide 1,000 cases.

# %%
worth = fits[12][0].value_of_rows([5, 10, 20, 40, 80, 160, 320])
print(worth.to_pandas().round(3))
plots.value_of_rows(worth, price=0.2, cases=1000)
plt.show()

# %% [markdown]
# *Figure 3. The first rows are worth the most. The saving levels off below its ceiling while the
# price keeps rising, so there is a best number of rows to buy, and some uncertainty is best kept.*

# %% [markdown]
# ## Recap
#
# - Aleatoric uncertainty is the overlap of the classes. Only a better measurement lowers it.
# - Epistemic uncertainty is disagreement between plausible parameters. It falls as rows are added.
# - Both parts take the model on trust, so check `typicality` for a case that may belong to no
#   class.
# - More rows are worth buying only where they could change an action.
#
# ## Exercises
#
# ### Exercise 1
#
# Does more epistemic uncertainty always mean that more rows are worth more? You can act or wait.
# Waiting costs 100 if the case is of class b, acting costs 1 if it is of class a, and the right
# action is free. Pass that loss to `uncertainty` for the cases (2, 0.5) and (-1, 0), and average
# over the ten fits in `fits[12]`. Compare `epistemic` with `epistemic_loss`, and with `agreement`,
# which is the share of draws under which we would take the same action.

# %% tags=["solution"]
loss = bm.Loss({"act": {"a": 1, "b": 0}, "wait": {"a": 0, "b": 100}})
cases = pd.DataFrame([[2, 0.5], [-1, 0]], ["near b", "near a"], means.columns)
columns = ["epistemic", "epistemic_loss", "agreement"]
found = pd.concat(bm.to_frame(clf.uncertainty(cases, loss))[columns] for clf in fits[12])
print(found.groupby(level=0).mean().round(3))

# %% [markdown] tags=["solution"]
# It does not. The case near b has the more epistemic uncertainty in nats. But all the draws agree
# that we should act on it, so more rows would save nothing. Near a, the question is whether the
# probability of b is above or below one in a hundred, and that is worth learning.
#
# A low `agreement` is no fault, and in a single fit it can be below a half. The best action need
# not be the one that most draws favour, since a few draws in which waiting is very costly can
# outweigh the many in which it would save a little.

# %% [markdown]
# ### Exercise 2
#
# Two posteriors each have two equally likely draws of a case's probability of b. In one they are
# 0.5 and 0.5, and in the other 0.01 and 0.99. Find the total, aleatoric and epistemic uncertainty
# of each from the formulas, without the library.


# %% tags=["solution"]
def entropy(p: np.ndarray) -> np.ndarray:
    return -p * np.log(p) - (1 - p) * np.log(1 - p)


for draws in np.array([[0.5, 0.5], [0.01, 0.99]]):
    total, aleatoric = entropy(draws.mean()), entropy(draws).mean()
    print(f"total {total:.2f} = aleatoric {aleatoric:.2f} + epistemic {total - aleatoric:.2f}")

# %% [markdown] tags=["solution"]
# Both predict a half, and so both call for the same action today. Only the second would gain from
# more rows.

# %% [markdown]
# ### Exercise 3
#
# What lowers the aleatoric uncertainty: more rows, or another feature? Take its mean over the cases
# in `new.assign(first=np.nan)`, whose NaN makes the model ignore that feature. Compare
# `fits[60][0]` with `fits[6_000][0]`, and then do both again with `new` itself.

# %% tags=["solution"]
for size in (60, 6_000):
    for name, cases in {"one feature": new.assign(first=np.nan), "both": new}.items():
        uncertainty = fits[size][0].uncertainty(cases)["aleatoric"].mean()
        print(f"{size:5,} rows, {name:11} {uncertainty:.2f}")

# %% [markdown] tags=["solution"]
# The feature does. More rows change only our estimate of the overlap, and may move it either way.
# What counts as aleatoric depends on what is measured.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 1, on information theory.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 3, on the sources of error.
