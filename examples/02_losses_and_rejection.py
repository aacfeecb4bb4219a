# %% [markdown]
# # 2. When is it worth paying for a second opinion?
#
# Missing an illness costs 10, and treating a well patient costs 2. A referral costs 0.6 either way.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import bayesmodels as bm
from bayesmodels import decision, plots

prior = {"ill": 0.2, "well": 0.8}
means = pd.DataFrame({"test reading": {"ill": 6.5, "well": 4.0}})
truth = bm.GaussianClassifier.from_parameters(means, 1.2, prior)
two_actions = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
three_actions = two_actions.with_reject(0.6, name="refer")

# %% [markdown]
# With two actions, least risk is a likelihood-ratio test. Costs and priors only set its threshold.

# %%
X, y = truth.sample(50_000, random_state=0)
threshold = decision.likelihood_ratio_threshold(two_actions, prior)
by_ratio = decision.likelihood_ratio_test(truth.explain(X)["log_likelihood"], two_actions, prior)
agree = (by_ratio == truth.decide(X, two_actions)["decision"].values).mean()
print(f"Treat if p(x | ill) / p(x | well) > {threshold:.2f}, as least risk does for {agree:.0%}.")

for loss in (two_actions, three_actions):
    print(f"\nRisk {bm.bayes_risk(truth, loss).value:.3f}:")
    print(bm.decision_regions(truth, loss).round(2))

# %%
figure, axes = plt.subplot_mosaic(
    "ad;bd;cd", figsize=(12, 6.5), width_ratios=[3, 2], layout="constrained"
)
plots.bayes_theorem(truth, three_actions, ax=[axes[name] for name in "abc"])
plots.reject_curve(y, truth.predictive(X), two_actions, ax=axes["d"])
Path("figures").mkdir(exist_ok=True)
figure.savefig("figures/02_losses_and_rejection.png", dpi=110)

# %% [markdown]
# **Lesson.** Rejecting is one more action, taken wherever every other is expected to cost more. The
# zone need not sit about a probability of a half: unequal costs move it towards the safe side.
#
# **Exercise.** Raise the cost of a referral until its zone vanishes. Show by hand that this happens
# at 10 * 2 / (10 + 2).
