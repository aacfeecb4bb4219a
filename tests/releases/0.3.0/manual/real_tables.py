# %%
import numpy as np
import pandas as pd
import bayesmodels as bm

X = pd.DataFrame({"ascites": np.repeat(["yes", "no", "yes", "no"], [17, 48, 3, 168])})
y = np.repeat(["dies", "lives"], [65, 171])
clf = bm.GaussianClassifier(random_state=0).fit(X, y)
print(clf.summary().loc["share", ["mle", "mean", "hdi_low", "hdi_high"]].round(2))

# %%
rng = np.random.default_rng(0)
y = np.repeat([0, 1], 60)
X = pd.DataFrame({"age": rng.normal(50 + 5 * y, 9), "bilirubin": rng.lognormal(y, 1)})
clf = bm.GaussianClassifier(warp="auto", random_state=0).fit(X, y)
print(clf.summary().loc["mu", ["mle", "scale"]].round(2))
