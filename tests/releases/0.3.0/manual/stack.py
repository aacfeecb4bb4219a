# %%
import bayesmodels as bm
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
clf = bm.StackedClassifier(random_state=0).fit(X[::10], y[::10])
print(clf)
