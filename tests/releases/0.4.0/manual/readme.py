# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X, y = X[["mean radius", "mean texture", "mean smoothness"]], y.map({0: "ill", 1: "well"})
loss = bm.Loss({"treat": {"ill": 0, "well": 2}, "discharge": {"ill": 10, "well": 0}})
loss = loss.with_reject(0.5, name="refer")

clf = bm.GaussianClassifier(random_state=0).fit(X[::20], y[::20])
decisions = bm.to_frame(clf.decide(X.loc[[1, 21, 41]], loss))
print(decisions[["probability_ill", "decision", "expected_loss"]].round(2))
