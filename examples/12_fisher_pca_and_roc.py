# %% [markdown]
# # 12. Fisher, PCA and ROC curves
#
# A clinic wants to combine two markers into one score, $z = w^\top x$. Which direction $w$ best
# tells the ill from the well, and where should the score be cut?
#
# By the end, you will be able to:
#
# - find Fisher's direction, and say how it differs from the first principal component;
# - read a ROC curve and the area under it;
# - choose a threshold from a loss and a prevalence.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

import bayesmodels as bm
from bayesmodels import plots

SEED = 0
means = pd.DataFrame([[0.6, -0.6], [-0.6, 0.6]], ["ill", "well"], ["first marker", "second marker"])
truth = bm.GaussianClassifier.from_parameters(means, [[4, 3.4], [3.4, 4]], [0.35, 0.65])
X, y = truth.sample(300, random_state=SEED)
X_new, y_new = truth.sample(2_000, random_state=SEED + 1_000)

# %% [markdown]
# ## Two directions
#
# *Principal component analysis* (PCA) takes the direction in which the rows vary most. It never
# looks at the labels. *Fisher's* direction has the most distance between the class means $m_1$ and
# $m_2$, for the scatter within the classes, $S_W = \sum_i (x_i - m_{y_i}) (x_i - m_{y_i})^\top$:
#
# $$J(w) = \frac{(w^\top (m_2 - m_1))^2}{w^\top S_W\, w}
#   \quad \text{is greatest at} \quad w \propto S_W^{-1} (m_2 - m_1).$$

# %%
fisher = bm.FisherDiscriminant().fit(X, y)
plots.fisher_and_pca(fisher, X, y)
plt.show()

# %% [markdown]
# *Figure 1. The markers rise and fall together, and PCA follows that. The illness shows in their
# difference, which Fisher's direction finds.*
#
# ## Judging a score
#
# Since $J(-w) = J(w)$, the sign of a direction is a convention. `FisherDiscriminant` gives higher
# scores to the class that sorts last, which is "well". We want a high score to mean "ill", so we
# negate it.
#
# Each threshold $t$ has a *true positive rate* (TPR), $p(z > t \mid \text{ill})$, and a *false
# positive rate* (FPR), $p(z > t \mid \text{well})$. The *ROC curve* shows them for all thresholds.
# The area under it is the chance that an ill patient scores above a well one, so a useless score
# has 0.5.

# %%
loss = bm.Loss({"treat": {"ill": 0, "well": 1}, "discharge": {"ill": 8, "well": 0}})
scores = {"Fisher": -fisher.transform(X_new), "PCA": PCA(1).fit(X).transform(X_new)}
curves = {name: bm.roc(y_new, score, loss, positive="ill") for name, score in scores.items()}

# %% tags=["plot"]
figure, axes = plt.subplots(1, 2, figsize=(8.5, 4.2), layout="constrained")
for ax, (name, curve) in zip(axes, curves.items(), strict=True):
    print(f"{name:6} has an area of {curve.area:.2f}.")
    plots.roc(curve, ax=ax).set_title(f"{name}, on new patients")
plt.show()

# %% [markdown]
# *Figure 2. The direction of most variance is about as good as a coin.*
#
# ## Choosing the threshold
#
# The curve cannot pick a threshold, but a loss and a prevalence $\pi$ can. Here a miss costs 8 and
# a false alarm 1, so the green point minimises
#
# $$8\, \pi\, (1 - \text{TPR}) + (1 - \pi)\, \text{FPR}.$$

# %%
score = pd.Series(scores["Fisher"].ravel())
cuts = {
    "least loss": curves["Fisher"].threshold,
    "fewest errors": bm.roc(y_new, score, positive="ill").threshold,
}

# %% tags=["plot"]
figure, ax = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
for label, colour in {"ill": "#0072B2", "well": "#D55E00"}.items():
    ax.hist(score[y_new == label], 50, range=(-5, 6), color=colour, alpha=0.55, label=label)
for (name, cut), dashes in zip(cuts.items(), ("-", "--"), strict=True):
    ax.axvline(cut, color="black", ls=dashes, lw=1, label=f"{name}: {cut:.2f}")
ax.set(xlabel="Fisher's score, negated", ylabel="patients")
ax.legend(frameon=False)
plt.show()

# %% [markdown]
# *Figure 3. Patients to the right of a threshold are treated. A dear miss moves it to the left.*

# %% [markdown]
# ## Recap
#
# - PCA finds the direction of most variance, and Fisher's finds the one that best parts the
#   classes.
# - The ROC curve shows every threshold, and its area judges only how the score ranks the cases.
# - To choose a threshold you also need a loss and a prevalence.
#
# ## Exercises
#
# ### Exercise 1
#
# Multiply the first marker by 100, as a change of units would, and fit both directions again. Which
# score's area changes?

# %% [markdown] tags=["solution"]
# Fisher's score does not change, because $S_W^{-1}$ undoes any change of units. PCA now sees little
# but the first marker, so its score becomes that marker alone. That its area rises is luck.

# %% tags=["solution"]
rescaled, rescaled_new = X * [100, 1], X_new * [100, 1]
rescored = {
    "Fisher": -bm.FisherDiscriminant().fit(rescaled, y).transform(rescaled_new),
    "PCA": PCA(1).fit(rescaled).transform(rescaled_new),
    "the first marker": X_new["first marker"],
}
for name, values in rescored.items():
    print(f"{name:16} has an area of {bm.roc(y_new, values, positive='ill').area:.2f}.")

# %% [markdown]
# ### Exercise 2
#
# Check what the area means. Among all the pairs of one ill and one well patient in `X_new`, in what
# share does the ill one have the higher `score`?

# %% tags=["solution"]
ill, well = score[y_new == "ill"].to_numpy(), score[y_new == "well"].to_numpy()
print(f"{np.mean(ill[:, None] > well):.4f}, and the area is {curves['Fisher'].area:.4f}.")

# %% [markdown]
# ### Exercise 3
#
# The score is now used for screening, where 2% of people are ill. Pass `class_prior={"ill": 0.02,
# "well": 0.98}` to `bm.roc`, with the same loss. What happens to the area, and to the threshold?

# %% tags=["solution"]
screening = bm.roc(y_new, score, loss, positive="ill", class_prior={"ill": 0.02, "well": 0.98})
for name, curve in {"clinic": curves["Fisher"], "screening": screening}.items():
    print(f"{name:9} area {curve.area:.2f}, threshold {curve.threshold:.2f}")

# %% [markdown] tags=["solution"]
# The curve and its area stay the same, since both rates are within a class. The threshold rises,
# because false alarms now far outnumber misses.

# %% [markdown]
# ## Further reading
#
# - Bishop, *Pattern Recognition and Machine Learning*, chapter 4 on Fisher's discriminant, and
#   chapter 12 on PCA.
# - Duda, Hart and Stork, *Pattern Classification*, chapter 2 on operating characteristics, and
#   chapter 3 on component analysis.
