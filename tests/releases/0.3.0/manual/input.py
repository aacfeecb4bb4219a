# %%
import pandas as pd
import bayesmodels as bm

try:
    bm.GaussianClassifier().fit(pd.DataFrame({"dose": ["1,5", "2,25"]}), ["a", "b"])
except bm.InputError as error:
    print(error)
