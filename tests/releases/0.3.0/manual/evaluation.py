# %%
import bayesmodels as bm
from sklearn.datasets import load_wine

X, y = load_wine(return_X_y=True)
loss = bm.Loss.zero_one([0, 1, 2]).with_reject(0.2)
result = bm.compare(X[:, :4], y, loss, train_sizes=[24, 48, 96], random_state=0)
print(result.table.xs(24, level="train_size")[["loss", "expected_loss", "log_loss"]].round(2))
bm.plots.learning_curves(result)

# %%
import matplotlib.pyplot as plt

_, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, model in zip(axes, ["mle", "posterior"]):
    bm.plots.reliability(*result.predictions(model, train_size=24), ax=ax).set_title(model)

# %%
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture", "mean concavity"]], y.map({0: "ill", 1: "well"})
score = bm.StackedClassifier().fit(X[:200], y[:200]).predict_proba(X[200:])[:, 0]
curve = bm.roc(y[200:], score, positive="ill")
print(f"The area is {curve.area:.3f}, from {curve.area_low:.3f} to {curve.area_high:.3f}")
print(curve.threshold_for(sensitivity=0.95).round(2).to_dict())

# %%
truth = bm.GaussianClassifier.from_parameters([0, 2], [1, 1], {"well": 0.8, "ill": 0.2})
learned = bm.GaussianClassifier(method="mle").fit(
    [[-1], [0], [2], [1], [4]], ["well"] * 3 + ["ill"] * 2
)
print(f"The least possible error is {bm.bayes_risk(truth).value:.3f}.")
print(f"The learned rule's error is {bm.expected_risk(learned, truth).value:.3f}.")
print(bm.decision_regions(truth).round(2))
