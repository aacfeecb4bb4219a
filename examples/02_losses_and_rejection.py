# %% [markdown]
# # 2. Losses and rejection
#
# When is a second opinion worth its price? Missing an illness costs 10, and treating a well patient
# costs 2. Referring the patient to an expert costs 0.6, whatever the truth. One patient in five is
# ill.
#
# By the end, you will be able to:
#
# - write the costs of a problem as a loss, and find each action's conditional risk;
# - treat a second opinion as one more action;
# - say when that action is worth its price.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import bayesmodels as bm
from bayesmodels import decision, plots

SEED = 0
prior = {"ill": 0.2, "well": 0.8}
means = pd.DataFrame({"test reading": {"ill": 6.5, "well": 4.0}})
truth = bm.GaussianClassifier.from_parameters(means, 1.2, prior)  # 1.2 is the variance

two_actions = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
three_actions = two_actions.with_reject(0.6, name="refer")
print(three_actions.to_frame())

# %% [markdown]
# ## Conditional risk
#
# The *loss* $\lambda_{ij}$ is the cost of action $i$ when the true class is $j$. We do not know the
# class, so we average over it. The *conditional risk* of an action is
#
# $$R(i \mid x) = \sum_j \lambda_{ij}\, p(j \mid x).$$
#
# Taking the action of least conditional risk for every $x$ gives the least risk overall. This is
# the *Bayes decision rule*. Some courses call it expected risk minimisation, or ERM, though
# elsewhere those letters mean minimising the loss on the training rows.

# %%
x = pd.Index(np.linspace(2, 8, 400), name="test reading")
risk = truth.decide(x.to_frame(), three_actions)["risk"].to_pandas().set_axis(x)

# %% tags=["plot"]
colours = {"treat": "#0072B2", "discharge": "#D55E00", "refer": "#777777"}
ax = risk.plot(color=colours, figsize=(8, 3.8), ylabel="conditional risk", ylim=(0, 3))
ax.fill_between(x, risk.min(axis=1), color="black", alpha=0.1, label="least risk")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 1. Each action has a risk curve, and the best action is the lowest curve. Referral cuts
# off the peak where the other two cross.*
#
# ## Two actions make a likelihood-ratio test
#
# Without referral, we treat when $2\, p(\text{well} \mid x) < 10\, p(\text{ill} \mid x)$. By Bayes'
# theorem, that is when
#
# $$\frac{p(x \mid \text{ill})}{p(x \mid \text{well})} > \gamma
#   = \frac{2}{10} \cdot \frac{p(\text{well})}{p(\text{ill})}.$$
#
# The costs and the prior do nothing but set the threshold $\gamma$.

# %%
print(f"The threshold is {decision.likelihood_ratio_threshold(two_actions, prior):.2f}.")
for name, loss in {"Without": two_actions, "With": three_actions}.items():
    print(f"\n{name} referral, the risk is {bm.bayes_risk(truth, loss).value:.3f}:")
    print(bm.decision_regions(truth, loss).round(2).to_string(index=False))

# %% [markdown]
# ## Rejecting is one more action
#
# Declining to choose between the classes is called *rejection*. It needs no special rule. We refer
# when both other risks exceed 0.6, which is when $p(\text{ill} \mid x)$ lies between 0.06 and 0.7.

# %%
plots.bayes_theorem(truth, three_actions)
plt.show()

# %% [markdown]
# *Figure 2. The grey zone of referral is not centred on a probability of a half. A miss is dear,
# so the zone reaches far towards the patients who are probably well.*
#
# If the expert's price is unknown, we can ask what each share of referrals would buy.

# %%
X, y = truth.sample(50_000, random_state=SEED)
plots.reject_curve(y, truth.predictive(X), two_actions)
plt.show()

# %% [markdown]
# *Figure 3. The loss on the patients who are kept falls as the most uncertain are referred. The
# model is the truth here, so it loses what it expects to.*

# %% [markdown]
# ## Recap
#
# - The best action has the least conditional risk, which is its loss averaged over the posterior.
# - With two actions, the costs and the prior reduce to one threshold on the likelihood ratio.
# - Rejection needs no rule of its own. It wins wherever every other action is riskier than its
#   price.
#
# ## Exercises
#
# ### Exercise 1
#
# How dear must a referral be for it never to be the best action?

# %% [markdown] tags=["solution"]
# Write $p$ for the probability of illness. The lesser of $10 p$ and $2 (1 - p)$ is greatest where
# they are equal, at $p = 1/6$. There the risk is $10/6 \approx 1.67$, so a referral that costs more
# is never best.

# %% tags=["solution"]
for price in (1.66, 1.67):
    regions = bm.decision_regions(truth, two_actions.with_reject(price, name="refer"))
    print(f"At a price of {price}, the actions are", regions["action"].tolist())

# %% [markdown]
# ### Exercise 2
#
# A colleague points out that an ill patient costs 5 more than `three_actions` says, whatever we do.
# Add that to the loss. What happens to the thresholds, and to `bm.bayes_risk`, the least mean loss
# that any rule can have?

# %% tags=["solution"]
dearer = bm.Loss(
    {
        "treat": {"ill": 5, "well": 2},
        "discharge": {"ill": 15, "well": 0},
        "refer": {"ill": 5.6, "well": 0.6},
    }
)
print(bm.decision_regions(truth, dearer).round(2).to_string(index=False))
print(f"The risk is {bm.bayes_risk(truth, dearer).value:.3f}.")

# %% [markdown] tags=["solution"]
# Every action's risk rises by the same $5\, p(\text{ill} \mid x)$, so no decision changes. The
# Bayes risk rises by 5 times the prevalence, which is 1. Only the differences between actions
# matter.

# %% [markdown]
# ### Exercise 3
#
# The expert is not perfect. Suppose that they discharge 10% of the ill patients whom they see and
# treat 10% of the well, at the usual costs, and still charge 0.6. Which readings should be referred
# now?

# %% [markdown] tags=["solution"]
# A referral now costs $0.6 + 0.1 \times 10$ for an ill patient, and $0.6 + 0.1 \times 2$ for a well
# one.

# %% tags=["solution"]
fallible = two_actions.with_reject({"ill": 1.6, "well": 0.8}, name="refer")
print(bm.decision_regions(truth, fallible).round(2).to_string(index=False))

# %% [markdown] tags=["solution"]
# The zone shrinks from both sides, but it does not vanish.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 1, on loss and the reject option.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 2, on conditional risk.
