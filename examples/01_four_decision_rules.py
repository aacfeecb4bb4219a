# %% [markdown]
# # 1. Four decision rules
#
# A blood test reads 6.2. Is the patient ill, and should we treat them? Four rules answer this, and
# they do not agree. In this lesson the classes are known exactly, so nothing has to be learned yet.
#
# By the end, you will be able to:
#
# - turn a prior and a likelihood into a posterior with Bayes' theorem;
# - say what each of four decision rules uses, and where it puts its threshold;
# - tell the errors that a better threshold removes from those that it cannot.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels import decision, plots

# %% [markdown]
# ## Two rules of probability
#
# Suppose first that the test only says low, middle or high, and that we have counted 1,000
# patients. Dividing by 1,000 gives the *joint* probability $p(x, k)$ of a result $x$ and a class
# $k$. Everything else follows from the sum rule and the product rule:
#
# $$p(x) = \sum_k p(x, k), \qquad p(x, k) = p(x \mid k)\, p(k) = p(k \mid x)\, p(x).$$

# %%
counts = pd.DataFrame({"ill": [5, 16, 79], "well": [718, 139, 43]}, ["low", "middle", "high"])
joint = counts / 1000
prior = joint.sum(axis="index")  # the sum rule, over results
evidence = joint.sum(axis="columns")  # the sum rule, over classes
tables = {
    "p(x, k)": joint,
    "p(x | k)": joint.div(prior, axis="columns"),  # the product rule
    "p(k | x)": joint.div(evidence, axis="index"),
}
print(pd.concat(tables, axis="columns").round(3))
print("\np(k):", prior.round(3).to_dict())

# %% [markdown]
# Of the ill, 79% read high. But of those who read high, only 65% are ill, because the well are
# nine times as many.
#
# ## Bayes' theorem
#
# The two forms of the product rule give the *posterior* $p(k \mid x)$ from the *likelihood*
# $p(x \mid k)$, the *prior* $p(k)$ and the *evidence* $p(x)$:
#
# $$p(k \mid x) = \frac{p(x \mid k)\, p(k)}{p(x)}.$$
#
# For a continuous reading, the likelihood is a density. Well patients read about 4 and ill ones
# about 7, each with a standard deviation of 1.2.

# %%
means = pd.DataFrame({"test reading": {"ill": 7.0, "well": 4.0}})
truth = bm.GaussianClassifier.from_parameters(means, 1.2**2, prior)
terms = truth.explain(pd.DataFrame({"test reading": [6.2]}))

likelihood = np.exp(terms["log_likelihood"].squeeze().to_series())
table = pd.DataFrame({"prior": prior, "likelihood": likelihood, "product": prior * likelihood})
table["evidence"] = table["product"].sum()
table["posterior"] = table["product"] / table["evidence"]
print(table.round(3))

# %%
plots.bayes_theorem(truth)
plt.show()

# %% [markdown]
# *Figure 1. Bayes' theorem, from top to bottom. The prior scales each likelihood to a joint
# density, and the joint densities cross where the posterior is a half.*
#
# ## The four rules
#
# The first rule ignores the test and names the commoner class, by its prior probability, or
# *prevalence*. *Maximum likelihood* (ML) names the class that best explains the reading. *Maximum a
# posteriori* (MAP) names the most probable class. The last rule also counts the costs, and takes
# the action of least *risk*, which is its expected cost. Here a missed illness costs 20, and a
# false alarm 1.

# %%
loss = bm.Loss({"ill": {"ill": 0, "well": 1}, "well": {"ill": 20, "well": 0}})
print("The prior alone says:   ", decision.prior_rule(prior))
print("Maximum likelihood says:", *decision.maximum_likelihood_rule(terms["log_likelihood"]))
print("MAP says:               ", *decision.map_rule(terms["log_likelihood"], prior))
print("Least risk says:        ", *decision.minimum_risk_rule(terms["probability"], loss))

# %% [markdown]
# The last three are one test with three thresholds. Each says "ill" if
#
# $$\frac{p(x \mid \text{ill})}{p(x \mid \text{well})} > \gamma,$$
#
# where $\gamma$ is 1 for ML, the prior odds $0.9 / 0.1$ for MAP, and $9 / 20$ for least risk.

# %%
even = bm.GaussianClassifier.from_parameters(means, 1.2**2, "uniform")
thresholds = {
    "least risk": bm.decision_regions(truth, loss)["high"].iloc[0],
    "ML": bm.decision_regions(even)["high"].iloc[0],
    "MAP": bm.decision_regions(truth)["high"].iloc[0],
}
x = pd.Index(np.linspace(0, 11, 1101), name="test reading")
densities = np.exp(truth.explain(x.to_frame())["log_likelihood"].to_pandas().set_axis(x))

# %% tags=["plot"]
colours = {"ill": "#0072B2", "well": "#D55E00"}
ax = densities.plot(color=colours, figsize=(8, 3.6), ylabel="likelihood", ylim=(0, 0.36))
for (rule, threshold), dashes in zip(thresholds.items(), (":", "-.", "--"), strict=True):
    ax.axvline(threshold, color="black", ls=dashes, lw=1, label=f"{rule}: {threshold:.2f}")
ax.plot(6.2, 0, "k^", ms=11, clip_on=False, label="this patient: 6.2")
ax.set_xlim(0, 13)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 2. Each rule says "ill" to the right of its threshold. This patient lies beyond two of
# them, but short of MAP's. They are probably well, and should still be treated.*
#
# ## The error that no threshold removes
#
# With a threshold $t$, the chance of an error is the area under each joint density on its wrong
# side:
#
# $$p(\text{error}) = \int_{-\infty}^{t} p(x, \text{ill})\, dx
#   + \int_{t}^{\infty} p(x, \text{well})\, dx.$$

# %%
least, by_ml = bm.bayes_risk(truth).value, bm.expected_risk(even, truth).value
print(f"MAP errs on {least:.2%} of patients, and ML on {by_ml:.2%}.")

# %% tags=["plot"]
joints = densities * prior
between = (x >= thresholds["ML"]) & (x <= thresholds["MAP"])
ax = joints.plot(color=colours, figsize=(8, 3.6), ylabel="joint density", xlim=(3, 10))
ax.fill_between(x, joints.min(axis=1), color="silver", label=f"unavoidable: {least:.2%}")
removable = f"added by ML's threshold: {by_ml - least:.2%}"
ax.fill_between(x, joints["ill"], joints["well"], where=between, color="#009E73", label=removable)
ax.axvline(thresholds["ML"], color="black", ls="-.", lw=1, label="ML's threshold")
ax.set_ylim(0, 0.2)
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 3. Moving the threshold to where the curves cross removes the green area. The grey area
# is the Bayes error, which only a better test can reduce.*

# %% [markdown]
# ## Recap
#
# - The posterior is the prior times the likelihood, divided by the evidence.
# - ML, MAP and least risk all compare the likelihood ratio with a threshold. The prior and the
#   costs only move that threshold.
# - MAP makes the fewest errors, but the most probable class need not call for the best action.
#
# ## Exercises
#
# ### Exercise 1
#
# At what prevalence does MAP change its answer for a reading of 6.2?

# %% [markdown] tags=["solution"]
# MAP says "ill" when the likelihood ratio $r$ exceeds $(1 - \pi) / \pi$, where $\pi$ is the
# prevalence. So its answer changes at $\pi = 1 / (1 + r)$.

# %% tags=["solution"]
ratio = likelihood["ill"] / likelihood["well"]
print(f"The ratio is {ratio:.2f}, so the answer changes at {1 / (1 + ratio):.3f}.")
for share in (0.18, 0.20):
    answer = decision.map_rule(terms["log_likelihood"], {"ill": share, "well": 1 - share})
    print(f"At a prevalence of {share:.2f}, MAP says", *answer)

# %% [markdown]
# ### Exercise 2
#
# The test with three results is now used to screen a town in which 1 person in 1,000 is ill. The
# chances $p(x \mid k)$ are those of the first table. What share of the people who read high are
# ill?

# %% tags=["solution"]
town = tables["p(x | k)"].loc["high"] * pd.Series({"ill": 0.001, "well": 0.999})
print(f"{town['ill'] / town.sum():.1%}")

# %% [markdown] tags=["solution"]
# The share falls from 65% to under 2%, although the test is the same. A likelihood can be carried
# from the clinic to the town, but a posterior cannot.

# %% [markdown]
# ### Exercise 3
#
# A new machine halves the standard deviation of the reading to 0.6, with the same means and the
# prevalence of 0.1. Find the Bayes error, and the thresholds of ML and MAP. Why does only one of
# them move?

# %% tags=["solution"]
for name, shares in {"ML": "uniform", "MAP": prior}.items():
    sharper = bm.GaussianClassifier.from_parameters(means, 0.6**2, shares)
    print(f"{name}'s threshold is {bm.decision_regions(sharper)['high'].iloc[0]:.2f}.")
print(f"The Bayes error is {bm.bayes_risk(sharper).value:.2%}.")

# %% [markdown] tags=["solution"]
# ML's threshold is the midpoint of the means, whatever the spread. MAP's lies $\sigma^2 \log 9 / 3$
# above it, where 9 is the prior odds and 3 the gap between the means. So the better the test, the
# less the prior matters.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 1, on probability and decisions.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 2, on Bayesian decision theory.
