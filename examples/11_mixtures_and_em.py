# %% [markdown]
# # 11. Mixtures and EM
#
# A class may be made of subgroups that nobody labelled. Can we learn them anyway? A *mixture* of
# $C$ Gaussian components, with weights $\pi_c$, has the density
#
# $$p(x) = \sum_{c=1}^{C} \pi_c\, \mathcal{N}(x \mid \mu_c, \Sigma_c).$$
#
# This is a Gaussian classifier whose labels have been lost.
#
# By the end, you will be able to:
#
# - carry out the two steps of EM for a mixture of Gaussians;
# - say what EM guarantees, and what it does not;
# - choose the number of components.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
means = pd.DataFrame([[-1.5, -1], [1.5, 1.2]], columns=["first", "second"])
covariances = [[[0.6, 0.3], [0.3, 0.5]], [[1, -0.4], [-0.4, 0.6]]]
truth = bm.GaussianClassifier.from_parameters(means, covariances, [0.35, 0.65])
X, _ = truth.sample(300, random_state=SEED)

# %% [markdown]
# ## Two easy steps
#
# With the labels, the MLE would be easy. With the parameters, the labels would follow from Bayes'
# theorem. *Expectation-maximisation* (EM) does each in turn. The **E step** finds the
# *responsibility* of each component for each row, which is just its posterior probability:
#
# $$\gamma_{ic} = \frac{\pi_c\, \mathcal{N}(x_i \mid \mu_c, \Sigma_c)}{p(x_i)}.$$
#
# The **M step** is the MLE, with row $i$ counted $\gamma_{ic}$ times in component $c$:
#
# $$N_c = \sum_i \gamma_{ic}, \qquad \pi_c = \frac{N_c}{N}, \qquad
#   \mu_c = \frac{1}{N_c} \sum_i \gamma_{ic}\, x_i,$$
#
# $$\Sigma_c = \frac{1}{N_c} \sum_i \gamma_{ic}\, (x_i - \mu_c) (x_i - \mu_c)^\top.$$

# %%
both = pd.concat([X, X], ignore_index=True)  # every row, once for each component
component = np.repeat([0, 1], len(X))


def em_step(mixture: bm.GaussianClassifier) -> bm.GaussianClassifier:
    responsibility = mixture.predict_proba(X)
    return bm.GaussianClassifier(method="mle").fit(both, component, responsibility.T.ravel())


def run_em(start: list[list[float]]) -> list[bm.GaussianClassifier]:
    centres = pd.DataFrame(start, columns=X.columns)
    steps = [bm.GaussianClassifier.from_parameters(centres, np.eye(2), "uniform")]
    for _ in range(40):
        steps.append(em_step(steps[-1]))
    return steps


steps = run_em([[-2, 1], [1, -0.5]])

# %% tags=["plot"]
figure, axes = plt.subplots(1, 4, figsize=(11, 3), sharey=True, layout="constrained")
for ax, count in zip(axes, (0, 1, 4, 40), strict=True):
    plots.decision_regions(
        steps[count], X, steps[count].predict(X), xlim=(-5, 5), ylim=(-4, 4), ax=ax
    )
    ax.set_title(f"step {count}")
    ax.label_outer()
    ax.get_legend().remove()
plt.show()

# %% [markdown]
# *Figure 1. From a poor start, the components move to the two clusters. Each row has the colour of
# the component that is most responsible for it.*
#
# No step can lower the log likelihood $\sum_i \log p(x_i)$.


# %%
def log_likelihood(mixture: bm.GaussianClassifier) -> float:
    return mixture.explain(X)["log_evidence"].sum().item()


climb = pd.Series([log_likelihood(step) for step in steps])
print(f"Steps that lowered it, beyond rounding: {(climb.diff() < -1e-9).sum()}")
print(f"It ends at {climb.iloc[-1]:.1f}. The true parameters give {log_likelihood(truth):.1f}.")
climb[1:].plot(color="black", marker=".", xlabel="step", ylabel="log likelihood", figsize=(7, 3.2))
plt.show()

# %% [markdown]
# *Figure 2. EM climbs to a peak. The peak is above the truth, as an MLE's is, because it also fits
# the accidents of this sample.*
#
# A good local peak is all that we want. A component that collapses on one row would make the
# likelihood infinite, and would predict nothing.
#
# ## How many components?
#
# More components can always fit the rows better. The *Bayesian information criterion* charges for
# each of the $P$ parameters, as $\text{BIC} = P \log N - 2 \log L$. `MixtureDensity` runs EM for
# each number of components, and keeps the one of least BIC. It can be the density of each class, in
# `DensityClassifier(MixtureDensity())`.

# %%
mixture = bm.MixtureDensity(random_state=SEED).fit(X)
print(mixture.curve_.round(1))
print("Weights of the chosen mixture:", np.sort(mixture.weights_).round(2))

# %% [markdown]
# ## Recap
#
# - A mixture is a classifier without labels. EM guesses the labels and fits the parameters in turn.
# - No step lowers the likelihood, but the peak that EM reaches depends on its start.
# - More components always fit better, so BIC charges for each.
#
# ## Exercises
#
# ### Exercise 1
#
# What does EM do if both components start at the same place?

# %% [markdown] tags=["solution"]
# Every responsibility is a half, so both components get the mean and covariance of all the rows,
# and nothing ever parts them. EM stops wherever the slope is zero, which need not be the highest
# peak. That is why it is usually run from several starts.

# %% tags=["solution"]
stuck = run_em([[0, 0], [0, 0]])[-1]
print("The two means:", stuck.means_.round(2).tolist())
print(f"The log likelihood is {log_likelihood(stuck):.1f}, against {climb.iloc[-1]:.1f}.")

# %% [markdown]
# ### Exercise 2
#
# Count the free parameters of a mixture of two full Gaussians in two features. Work out its BIC
# from the last log likelihood in `climb`, and compare that with `mixture.curve_`.

# %% [markdown] tags=["solution"]
# Each component has 2 means and 3 numbers in its covariance. The weights add only 1, since they sum
# to one. That makes 11.

# %% tags=["solution"]
print(f"{11 * np.log(len(X)) - 2 * climb.iloc[-1]:.1f}")

# %% [markdown]
# ### Exercise 3
#
# Does each component stand for a real subgroup? Draw 1,000 values from one lognormal distribution,
# whose log has a standard deviation of 0.7. How many components does `MixtureDensity` choose for
# the values, and how many for their logs?

# %% tags=["solution"]
skewed = np.random.default_rng(SEED).lognormal(sigma=0.7, size=(1_000, 1))
for name, values in {"values": skewed, "logs": np.log(skewed)}.items():
    print(f"The {name} get {len(bm.MixtureDensity(random_state=SEED).fit(values).weights_)}.")

# %% [markdown] tags=["solution"]
# It takes several Gaussians to imitate one skewed population. So a mixture can be a good density
# without its components being real groups.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 9, on mixtures and EM.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 10, on unsupervised learning.
