# %% [markdown]
# # 9. Hierarchies, covariates and subjects
#
# A plain model assumes that each class must be learned alone, that nothing but the class moves the
# measurements, and that every row is a new individual. Real studies break all three. We simulate
# one study for each, so that we know the truth and can see what goes wrong.
#
# By the end, you will be able to:
#
# - let small classes borrow from each other, as far as the data allow;
# - adjust a difference between classes for a covariate;
# - count repeated measurements for what they are worth.

# %%
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm

import bayesmodels as bm

SEED = 0
rng = np.random.default_rng(SEED)
reference = bm.ReferencePrior()  # which borrows nothing

# %% [markdown]
# ## Many small classes
#
# Ten machines fill bags, and we have weighed five bags from each. How much does each machine vary?
# There are three ways to answer.
#
# - With *no pooling*, each variance is learned from its own five bags.
# - With *complete pooling*, all the machines are taken to have one variance.
# - With *partial pooling*, the variances are taken to come from one population.
#
# The last is a *hierarchical* model:
#
# $$\log \sigma_k \sim \mathcal{N}(c, \tau^2),$$
#
# where the centre $c$ and the spread $\tau$ are parameters too. A small $\tau$ gives complete
# pooling and a large one gives none, so the data choose between them. We write this prior in PyMC,
# and `CustomPrior` adds the likelihood. Writing $\log \sigma_k$ as $c + \tau z_k$ says the same as
# the formula, and is easier to sample.


# %%
def hierarchy() -> None:
    by_machine = ("label", "feature")
    pm.Normal("mu", 50, 10, dims=by_machine)
    c = pm.Normal("c", np.log(2), 1)
    tau = pm.HalfNormal("tau", 0.5)
    z = pm.Normal("z", dims=by_machine)
    pm.Deterministic("variance", pm.math.exp(2 * (c + tau * z)), dims=by_machine)


poolings = {
    "none": bm.GaussianClassifier(prior=reference, random_state=SEED),
    "complete": bm.GaussianClassifier(prior=reference, shared_covariance=True, random_state=SEED),
    "partial": bm.GaussianClassifier(
        covariance="diagonal",
        prior=bm.CustomPrior(hierarchy),
        sampler_kwargs={"target_accept": 0.95},
        random_state=SEED,
    ),
}


def machines(tau: float) -> pd.DataFrame:
    """Simulate one study, and return each model's 94% intervals for the standard deviations."""
    sd = 2 * np.exp(tau * rng.normal(size=10))
    machine = np.arange(10).repeat(5)
    bags = rng.normal(rng.normal(50, 2, size=10)[machine], sd[machine])
    found = []
    for name, clf in poolings.items():
        with warnings.catch_warnings(record=True) as said:  # counted, and not shown
            warnings.simplefilter("always", bm.BayesModelsWarning)
            draws = np.sqrt(clf.fit(bags[:, None], machine).posterior_["variance"].squeeze())
        low, middle, high = draws.quantile([0.03, 0.5, 0.97], ("chain", "draw")).to_numpy()
        ends = {"low": low, "middle": middle, "high": high}
        found.append(pd.DataFrame({"pooling": name, "truth": sd, **ends, "warned": bool(said)}))
    return pd.concat(found)


studies = [machines(tau=0.4) for _ in range(20)]

# %% tags=["plot"]
figure, axes = plt.subplots(1, 3, figsize=(10, 3.6), sharex=True, sharey=True, layout="constrained")
for ax, (name, own) in zip(axes, studies[0].groupby("pooling", sort=False), strict=True):
    own = own.sort_values("truth")
    ax.hlines(range(10), own["low"], own["high"], color="grey", label="94% interval")
    ax.plot(own["middle"], range(10), "ko", ms=4, label="posterior median")
    ax.plot(own["truth"], range(10), "x", color="#CC79A7", mew=2, label="truth")
    ax.set(title=f"pooling: {name}", xlabel="standard deviation (g)", xscale="log", yticks=[])
    ax.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
axes[0].set_ylabel("machines, by their true spread")
figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. The first study. With no pooling the intervals are wide. Complete pooling gives one
# narrow interval, which misses the unusual machines. Partial pooling draws each estimate towards
# the rest, but lets it differ.*
#
# One study can mislead, so we score all twenty. The `width` is an interval's upper end over its
# lower, and the `error` is the root mean square of the error in the log.


# %%
def score(studies: list[pd.DataFrame]) -> pd.DataFrame:
    found = pd.concat(studies, ignore_index=True)
    found["covered"] = found["truth"].between(found["low"], found["high"])
    found["width"] = found["high"] / found["low"]
    found["error"] = np.log(found["middle"] / found["truth"]) ** 2
    means = found.groupby("pooling", sort=False)[["covered", "width", "error", "warned"]].mean()
    return means.assign(error=np.sqrt(means["error"])).round(2)


print(score(studies))

# %% [markdown]
# Without pooling the intervals cover, but say little. Complete pooling is confident and wrong.
# Partial pooling has the least error, and its narrower intervals still cover about nine times in
# ten. The last column is the share of fits in which the sampler warned. Do not report such a fit in
# a real study, but follow the warning's advice.
#
# The default prior is a ready-made hierarchy for any number of features, which pools the
# classes' correlations as well.
#
# ## A covariate
#
# A marker rises by 0.1 for each year of age, and the illness itself adds 0.5. But our ill patients
# are ten years older than our well ones, on average. Age is then a *confounder*: it differs between
# the classes, and it moves the measurement.


# %%
def clinic(age_gap: float) -> tuple[pd.DataFrame, np.ndarray]:
    ill = np.repeat([True, False], 40)
    age = rng.normal(50 + age_gap * ill, 10)
    marker = rng.normal(0.1 * age + 0.5 * ill, 0.6)
    return pd.DataFrame({"marker": marker, "age": age}), np.where(ill, "ill", "well")


X, y = clinic(age_gap=10)

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
for label, colour in {"ill": "#0072B2", "well": "#D55E00"}.items():
    own = X[y == label]
    ax.scatter(own["age"], own["marker"], color=colour, s=16, label=label)
    ax.axline(own[["age", "marker"]].mean(), slope=0.1, color=colour)
    ax.axhline(own["marker"].mean(), color=colour, ls=":")
ax.set(xlabel="age", ylabel="marker")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 2. The dotted lines are the classes' means, and are far apart. The solid lines compare
# people of the same age, and are much closer.*
#
# A *covariate* moves the mean of a row, and is not itself evidence of the class:
#
# $$x \mid y = k \sim \mathcal{N}(\mu_k + \beta\, (\text{age} - \text{mean age}),\; \sigma^2).$$
#
# The difference between the $\mu_k$ is now one at equal age. We estimate it in 40 studies, with the
# covariate and without.


# %%
def difference(X: pd.DataFrame, y: np.ndarray, groups: object = None, **settings: object) -> dict:
    """Return the posterior mean and the 94% interval of the ill's mean less the well's."""
    clf = bm.GaussianClassifier(
        prior=reference, shared_covariance=True, random_state=SEED, **settings
    )
    mu = clf.fit(X, y, groups=groups).posterior_["mu"].sel(feature="marker")
    draws = (mu.sel(label="ill") - mu.sel(label="well")).to_numpy()
    low, high = np.quantile(draws, [0.03, 0.97])
    return {"estimate": draws.mean(), "sd": draws.std(), "covered": low < 0.5 < high}


def with_and_without_age(age_gap: float, count: int) -> pd.DataFrame:
    found = []
    for X, y in (clinic(age_gap) for _ in range(count)):
        found.append({"model": "plain", **difference(X[["marker"]], y)})
        found.append({"model": "with age", **difference(X, y, covariates=["age"])})
    return pd.DataFrame(found).groupby("model").mean().round(2)


print(with_and_without_age(age_gap=10, count=40))

# %% [markdown]
# The plain model finds about 1.5 where the truth is 0.5, since it credits the illness with ten
# years of ageing. Its interval almost never covers, and more rows would only make it surer of the
# wrong answer.
#
# ## Subjects
#
# Now we have 80 rows from each class, but they are 8 visits by each of 10 people. A person's rows
# share an effect $u$ of their own:
#
# $$x = \mu_k + u_{\text{subject}} + e, \qquad u \sim \mathcal{N}(0, \rho\, \sigma^2), \qquad
#   e \sim \mathcal{N}(0, (1 - \rho)\, \sigma^2).$$
#
# The share $\rho$ of the variance that lies between people is the *intraclass correlation*. Here it
# is 0.6, and the illness still adds 0.5. `groups=` tells the model whose each row is.


# %%
def visits(people: int, each: int) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    subject = np.arange(2 * people).repeat(each)
    ill = subject < people
    effect = rng.normal(0, np.sqrt(0.6), 2 * people)
    marker = rng.normal(0.5 * ill + effect[subject], np.sqrt(0.4))
    return pd.DataFrame({"marker": marker}), np.where(ill, "ill", "well"), subject


found = []
for X, y, subject in (visits(people=10, each=8) for _ in range(40)):
    found.append({"model": "plain", **difference(X, y)})
    found.append({"model": "with subjects", **difference(X, y, groups=subject)})
print(pd.DataFrame(found).groupby("model").mean().round(2))

# %% [markdown]
# This time the plain estimate is right on average, but its interval is less than half as wide as it
# should be. With $m$ rows for each subject, the variance of a mean is $1 + (m - 1) \rho$ times that
# of independent rows. This *design effect* is 5.2 here, so our 80 rows are worth about 15.
#
# The model with subjects allows for that. Its coverage is within chance of 0.94, since a share of
# 40 studies has a standard error of about 0.04.

# %% [markdown]
# ## Recap
#
# - Without a hierarchy, small classes are either vague or forced to be alike. With one, the data
#   decide how far they borrow.
# - Without a covariate that differs between the classes, the estimate is biased.
# - Without subjects, the estimate is sound but its interval is too narrow.
# - All three are parts of one model, and `GaussianClassifier` takes them together.
#
# ## Exercises
#
# ### Exercise 1
#
# Suppose that the machines truly have the same variance. Score ten studies from `machines(tau=0)`.
# Which pooling is best now, and what does partial pooling lose by not knowing that?

# %% tags=["solution"]
print(score([machines(tau=0) for _ in range(10)]))

# %% [markdown] tags=["solution"]
# Complete pooling is now the true model, and has the narrowest intervals. Partial pooling comes
# second, far ahead of none. Its wider intervals are the price of being safe when the machines
# differ.

# %% [markdown]
# ### Exercise 2
#
# In a matched study, the two classes have the same ages on average. Run `with_and_without_age` with
# an `age_gap` of 0, for 20 studies. Is the covariate still worth having?

# %% tags=["solution"]
print(with_and_without_age(age_gap=0, count=20))

# %% [markdown] tags=["solution"]
# Both models are now right on average. But age explains most of the marker's spread, so adjusting
# for it halves the standard deviation of the estimate. That is worth about four times the patients.

# %% [markdown]
# ### Exercise 3
#
# You can afford 80 rows in each class: 8 visits by 10 people, or 2 visits by 40. Use the design
# effect, with $\rho = 0.6$ and $\sigma^2 = 1$, to predict the standard deviation of the difference
# under each plan. Check it against the mean `sd` that `difference` gives for ten studies from
# `visits`.

# %% tags=["solution"]
for people, each in ((10, 8), (40, 2)):
    predicted = np.sqrt(2 * (1 + (each - 1) * 0.6) / 80)
    fitted = np.mean([difference(*visits(people, each))["sd"] for _ in range(10)])
    print(f"{people} people, {each} visits: predicted {predicted:.2f}, fitted {fitted:.2f}")

# %% [markdown] tags=["solution"]
# More people are worth far more than more visits, since no number of visits averages away a
# person's own effect.

# %% [markdown]
# ## Further reading
#
# - The manual's [Mixed models and censoring](../docs/mixed-models.md), which applies these to real
#   studies.
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 3, on learning a prior's own
#   parameters.
