# %%
import numpy as np
import pandas as pd
import bayesmodels as bm

rng, y = np.random.default_rng(0), np.repeat([0, 1], 60)
X = pd.DataFrame({"age": rng.normal(50 + 5 * y, 9), "bilirubin": rng.lognormal(y, 1)})
clf = bm.GaussianClassifier(warp="auto").fit(X, y)
print(clf.summary().loc["mu", "scale"].unique().tolist())
