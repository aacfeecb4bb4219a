# %% [markdown]
# # 1. A test reads 6.2. Is the patient ill?
#
# Well patients read about 4, ill ones about 7, and one patient in ten is ill. Four rules answer
# the question, each using one more thing than the last.

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

import bayesmodels as bm
from bayesmodels import decision, plots

prior = {"well": 0.9, "ill": 0.1}
means = pd.DataFrame({"test reading": {"well": 4.0, "ill": 7.0}})
truth = bm.GaussianClassifier.from_parameters(means, [1.2, 1.5], prior)
loss = bm.Loss({"well": {"well": 0, "ill": 10}, "ill": {"well": 1, "ill": 0}})

terms = truth.explain(pd.DataFrame({"test reading": [6.2]}))
print(bm.to_frame(terms).T.round(3))

# %%
print("By the prior alone:   ", decision.prior_rule(prior))
print("By maximum likelihood:", *decision.maximum_likelihood_rule(terms["log_likelihood"]))
print("By the posterior, MAP:", *decision.map_rule(terms["log_likelihood"], prior))
print("By least risk:        ", *decision.minimum_risk_rule(terms["probability"], loss))
print(f"The MAP rule errs on {bm.bayes_risk(truth).value:.1%} of patients. No rule errs less.")

# %%
plots.bayes_theorem(truth)
Path("figures").mkdir(exist_ok=True)
plt.savefig("figures/01_four_decision_rules.png", dpi=110)

# %% [markdown]
# **Lesson.** The likelihood says which class explains the reading. The prior scales it to a joint
# density, and the curves cross where the posterior is a half. The shaded area is the error that no
# rule avoids. The most probable class is still the wrong call if one mistake costs more.
#
# **Exercise.** Find the prevalence at which the MAP rule changes its answer for 6.2. Which other
# rule does it equal when the prevalence is a half?
