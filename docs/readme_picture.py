"""Draw the README's picture, from the README's example: python docs/readme_picture.py."""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer

import bayesmodels as bm

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X.iloc[::20, [0, 1, 4]], y[::20].map({0: "ill", 1: "well"})
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
clf = bm.GaussianClassifier().fit(X, y)
ax = plt.subplots(figsize=(7, 3.4), layout="constrained")[1]
bm.plots.decision_regions(clf, X, y, loss.with_reject(0.5, "refer"), features=[0, 1], ax=ax)
plt.savefig(Path(__file__).with_name("decision_regions.png"), dpi=100)
