# %% [markdown]
# # 6. MLE against posterior, and calibration
#
# The MLE acts as if its estimates were true, while the posterior weighs every plausible value. Does
# that lead to better decisions? We first use the reference prior, which has no settings and borrows
# nothing. The gain is then from averaging, which widens each class for what its rows leave unknown.
#
# By the end, you will be able to:
#
# - say how averaging over the parameters changes a density and a decision;
# - test whether a model loses what it expects to;
# - tell the gain from averaging apart from the gain from a prior;
# - say why a posterior needs calibrating when the classes are not Gaussian.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from sklearn.datasets import load_wine
from sklearn.model_selection import StratifiedShuffleSplit

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
reference = bm.ReferencePrior()

# %% [markdown]
# ## Plugging in, and averaging
#
# There are two ways to get the density of a new case, when the parameters $\theta$ are unknown:
#
# $$p(x \mid \hat\theta) \qquad \text{or} \qquad
#   \int p(x \mid \theta)\, p(\theta \mid \text{data})\, d\theta.$$
#
# The first *plugs in* the MLE, and is Gaussian. The second is a mixture of Gaussians of many
# widths. For one feature with mean $m$ and sum of squares $S$, it is a Student-t with $n - 1$
# degrees of freedom, centre $m$ and squared scale $S (n + 1) / (n (n - 1))$.

# %%
rows = np.array([[-1.2], [-0.4], [0.1], [0.5], [1.0]])
x = np.linspace(-5, 5, 400)
plug_in = bm.GaussianDensity(method="mle").fit(rows)
averaged = bm.GaussianDensity(prior=reference).fit(rows)

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
ax.plot(x, np.exp(plug_in.score_samples(x[:, None])), color="#0072B2", label="MLE: Gaussian")
ax.plot(x, np.exp(averaged.score_samples(x[:, None])), color="#D55E00", label="averaged: Student-t")
ax.plot(rows[:, 0], np.zeros(5), "k|", ms=14, label="the five rows")
ax.set(xlabel="x", ylabel="density of a new case")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. The plug-in Gaussian is narrower than the Student-t, and has far thinner tails.*
#
# Which is right? We draw five rows and then a sixth, many times over.

# %%
samples = np.random.default_rng(SEED).normal(size=(100_000, 6))
old, new = samples[:, :5], samples[:, 5]
distance = np.abs(new - old.mean(axis=1)) / old.std(axis=1)
reach = {"Gaussian": stats.norm.ppf(0.995), "Student-t": stats.t.ppf(0.995, 4) * np.sqrt(6 / 4)}
for name, limit in reach.items():
    outside = np.mean(distance > limit)
    print(f"A sixth row falls outside the {name}'s 99% range {outside:.1%} of the time.")

# %% [markdown]
# What the MLE calls a one-in-a-hundred surprise happens one time in ten.
#
# ## Many boundaries fit a few rows
#
# The wine table, which comes with scikit-learn, has chemical measurements of three cultivars. Each
# draw from the posterior is a set of classes that could have produced the rows, and has a boundary
# of its own.

# %%
wine = load_wine(as_frame=True)
X = wine.data[["alcohol", "malic_acid", "hue", "magnesium"]]
y = wine.target.map({0: "first", 1: "second", 2: "third"})

few = y[y != "first"].groupby(y).sample(8, random_state=SEED).index
shown = X.loc[few, ["alcohol", "hue"]], y[few]
posterior = bm.GaussianClassifier(prior=reference, temperature=1, random_state=SEED).fit(*shown)
plots.boundary_fan(posterior, bm.GaussianClassifier(method="mle").fit(*shown), *shown)
plt.show()

# %% [markdown]
# *Figure 2. With eight wines of each of two cultivars, the plausible boundaries fan out. The MLE
# stakes everything on one.*
#
# ## Is the expected loss realised?
#
# Now we use all three cultivars and four features. An error costs 1, and asking a taster costs
# 0.15. `compare` trains each model on the same 25 training sets of each size. The *expected* loss
# is what a model predicts for its own actions, and the *realised* loss is what they cost on
# held-out wines.

# %%
models = {
    "MLE": bm.GaussianClassifier(method="mle"),
    "averaged": bm.GaussianClassifier(prior=reference, temperature=1),
    "averaged, with a prior": bm.GaussianClassifier(temperature=1),
}
loss = bm.Loss.zero_one(y.unique()).with_reject(0.15)
result = bm.compare(X, y, loss, models=models, train_sizes=[20, 40, 140], random_state=SEED)
losses = result.table[["expected_loss", "loss"]].set_axis(["expected", "realised"], axis=1)
print(losses.round(3))

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(6.5, 4.2), layout="constrained")
for name, colour, marker in zip(models, ("#222222", "#009E73", "#CC79A7"), "os^", strict=True):
    expected, realised = [], []
    for train, test in StratifiedShuffleSplit(25, train_size=20, random_state=SEED).split(X, y):
        clf = models[name].fit(X.iloc[train], y.iloc[train])
        expected.append((1 - clf.predict_proba(X.iloc[test]).max(axis=1)).clip(max=0.15).mean())
        realised.append(-bm.loss_scorer(loss)(clf, X.iloc[test], y.iloc[test]))
    ax.scatter(expected, realised, color=colour, marker=marker, s=22, label=name)
ax.axline((0, 0), slope=1, color="grey", ls="--", lw=1, label="as expected")
ax.set(xlabel="expected loss", ylabel="realised loss", xlim=(0, 0.2), ylim=(0, None))
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 3. Each point is one training set of 20 wines. The MLE always expects to lose almost
# nothing, and loses the most. Averaging lowers the realised loss, and brings the expected loss
# nearer to it.*
#
# ## Then add a prior
#
# The third model has the default prior, which lets each class borrow the correlations of the
# others. That is knowledge, and it buys a second gain. Like the second model it has
# `temperature=1`, which turns the library's calibration off. Are the gains real, or the luck of
# these splits? We take differences from the averaged model on the same splits, each with its 95%
# interval.

# %%
plots.differences(result, baseline="averaged")
plt.show()

# %% [markdown]
# *Figure 4. With 20 wines, the MLE is clearly worse than the averaged model. Adding the default
# prior gains more, until about 40 wines. With 140 the three agree, since the posterior has
# closed in on the MLE.*
#
# ## When the classes are not Gaussian
#
# A posterior allows for not knowing the parameters, but it takes the model as true. Here two
# classes differ by a shift in six features. We draw their rows once from a Gaussian, and once from
# a lognormal, whose long tail puts some cases where the fitted Gaussians expect none.

# %%
rng, classes = np.random.default_rng(SEED), np.arange(4000) % 2
normal = rng.normal(0.6 * classes[:, None], size=(4000, 6))
errors = {}
for shape, table in {"Gaussian": normal, "lognormal": np.exp(normal)}.items():
    for size in (60, 1000):
        for name, temperature in {"posterior": 1, "calibrated": "auto"}.items():
            clf = bm.GaussianClassifier(temperature=temperature).fit(table[:size], classes[:size])
            p = clf.predict_proba(table[1000:])
            made = np.mean(p.argmax(axis=1) != classes[1000:])
            errors[shape, size, name] = {"expected": 1 - p.max(axis=1).mean(), "made": made}
print(pd.DataFrame(errors).T.rename_axis(["classes", "rows", "model"]).round(2))

# %% [markdown]
# With Gaussian classes, the errors that the posterior makes soon match those that it expects. With
# lognormal ones it makes over three times as many, and more rows do not mend a wrong model.
#
# The default, `temperature="auto"`, predicts training rows that it has held out, and softens its
# probabilities as far as those rows require. It then expects about the errors that it makes.
# Calibration makes a wrong model honest, but not right: to make fewer errors here, take logarithms
# with `warp="log"`.

# %% [markdown]
# ## Recap
#
# - Averaging over the parameters turns a Gaussian into a Student-t, whose tails allow for what few
#   rows leave unknown.
# - With few rows, the MLE expects far less loss than it suffers.
# - Averaging and an informative prior each mend much of that. Their gains overlap, and both fade as
#   rows are added.
# - A posterior does not allow for a wrong model. Calibration on held-out rows does.
#
# ## Exercises
#
# ### Exercise 1
#
# Is the posterior better for every training set? Take two equally common classes of one feature,
# with means 0 and 7 and a variance of 1. An error costs 1, and rejecting costs only 0.01. Draw 40
# training sets with four rows in each class. Fit each with `method="mle"` and with
# `method="posterior"`, under `prior=reference` and `shared_covariance=True`, and get the fit's true
# risk from `bm.expected_risk(clf, truth, loss)`. How often does the MLE win, and which method has
# the lower mean risk?

# %% tags=["solution"]
truth = bm.GaussianClassifier.from_parameters([0, 7], 1.0, "uniform")
cheap_reject = bm.Loss.zero_one([0, 1]).with_reject(0.01)
labels = np.repeat([0, 1], 4)


def true_risk(method: str, rows: np.ndarray) -> float:
    clf = bm.GaussianClassifier(
        method=method, prior=reference, shared_covariance=True, temperature=1
    )
    return bm.expected_risk(clf.fit(rows, labels), truth, cheap_reject).value


training_sets = np.random.default_rng(SEED).normal(7 * labels, size=(40, 8))[..., None]
risks = pd.DataFrame(
    {method: [true_risk(method, rows) for rows in training_sets] for method in ("mle", "posterior")}
)
print(f"The MLE has the lower risk for {(risks['mle'] < risks['posterior']).mean():.0%} of them.")
print(risks.agg(["mean", "sem", "median", "max"]).round(4))

# %% [markdown] tags=["solution"]
# The MLE wins most of the time, and on average too. The Student-t's tails leave the posterior
# unsure, so it pays for rejections that the MLE gets away without. Averaging is best on average
# over the problems that the prior allows, which promises nothing for one easy problem.

# %% [markdown]
# ### Exercise 2
#
# The MLE's variances are too small, so would correcting their bias be enough? Repeat the lesson's
# `compare` at 20 wines, with the MLE, `method="unbiased"` and the averaged model.

# %% tags=["solution"]
rivals = {
    "MLE": models["MLE"],
    "unbiased": bm.GaussianClassifier(method="unbiased"),
    "averaged": models["averaged"],
}
found = bm.compare(X, y, loss, models=rivals, train_sizes=[20], random_state=SEED)
print(found.table[["expected_loss", "loss"]].round(3))

# %% [markdown] tags=["solution"]
# It barely helps. The trouble is not that the estimates are slightly too small, but that they are
# very uncertain and are treated as known.

# %% [markdown]
# ### Exercise 3
#
# `method="posterior_mean"` uses the default prior, but plugs in one estimate and does not average.
# Compare it with the MLE and with the default model, at 20 wines. How much of the gain does the
# prior give by itself, and what do averaging and the default's calibration add?

# %% tags=["solution"]
rivals = {
    "MLE": models["MLE"],
    "prior alone": bm.GaussianClassifier(method="posterior_mean", temperature=1),
    "prior and averaging": bm.GaussianClassifier(temperature=1),
    "calibrated too": bm.GaussianClassifier(),
}
found = bm.compare(X, y, loss, models=rivals, train_sizes=[20], random_state=SEED)
print(found.table[["expected_loss", "loss"]].round(3))

# %% [markdown] tags=["solution"]
# The prior alone gives most of the gain, so the two gains overlap. Averaging then lowers the loss a
# little. The calibration allows for wines that are not quite Gaussian, and closes the gap between
# the expected loss and the realised one.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 2, on Student's t-distribution.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 3, on where the two methods differ.
# - Ripley, *Pattern Recognition and Neural Networks*, section 2.4, on predictive classification.
