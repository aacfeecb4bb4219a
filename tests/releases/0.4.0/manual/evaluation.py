# %%
import bayesmodels as bm
from sklearn.datasets import load_wine

X, y = load_wine(return_X_y=True)
loss = bm.Loss.zero_one([0, 1, 2]).with_reject(0.2)
result = bm.compare(X[:, :4], y, loss, train_sizes=[24], random_state=0)
print(result.table[["loss", "expected_loss", "log_loss"]].round(2))

# %%
import matplotlib.pyplot as plt

_, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for ax, model in zip(axes, ["mle", "tempered"]):
    bm.plots.reliability(*result.predictions(model, train_size=24), ax=ax).set_title(model)

# %%
X, y = X[:, :4], y == 1
p = bm.GaussianClassifier().fit(X[::2], y[::2]).predict_proba(X[1::2])[:, 1]
curve = bm.roc(y[1::2], p)
print(f"AUC {curve.area:.2f}, from {curve.area_low:.2f} to {curve.area_high:.2f}")
print(curve.threshold_for(sensitivity=0.95).round(2).to_dict())

# %%
truth = bm.GaussianClassifier.from_parameters([0, 2], [1, 1], {0: 0.8, 1: 0.2})
learned = bm.GaussianClassifier(method="mle").fit([[-1], [0], [2], [1], [4]], [0, 0, 0, 1, 1])
print(f"{bm.bayes_risk(truth).value:.3f} {bm.expected_risk(learned, truth).value:.3f}")
