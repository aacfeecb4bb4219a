# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture", "mean smoothness"]], y.map({0: "ill", 1: "well"})
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = loss.with_reject(0.5, name="refer")  # illustrative costs
known = X.index % 20 == 0  # 29 biopsies; the other 540 judge the rule

for method in ("mle", "posterior"):
    clf = bm.GaussianClassifier(method=method, engine="pymc", random_state=0)
    clf.fit(X[known], y[known])
    expected = clf.decide(X[~known], loss)["expected_loss"].mean()  # the MLE warns here
    realised = -bm.loss_scorer(loss)(clf, X[~known], y[~known])
    print(f"{method:9}  expected loss {expected:.2f}   realised loss {realised:.2f}")
