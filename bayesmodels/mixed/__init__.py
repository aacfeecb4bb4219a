"""The mixed model: covariates, subjects, random effects, and missing and censored values.

    x[n] = mu[y[n]] + z[n] slope + effect[site[n]] + effect[subject[n]] + error[n]

Each random term is normal with its own covariance, and missing and censored values are latent
cells. Axes are N rows, J subjects, L levels and P regressors, besides those of `gaussian`.

References
----------
Laird and Ware (1982), "Random-effects models for longitudinal data".
Aitken and Lucy (2004), "Evaluation of trace evidence in the form of multivariate data".
Tobin (1958), "Estimation of relationships for limited dependent variables".
"""
