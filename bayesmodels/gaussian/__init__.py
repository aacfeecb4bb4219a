"""The mathematics of Gaussian classes, in NumPy: likelihoods, estimates, priors and posteriors.

Axes are S draws, K classes, G covariances (K, or 1 if shared), D features and n cases. Residuals
are held as (K, D, n), so that the long axis is the contiguous one. "Bishop" is Pattern Recognition
and Machine Learning (2006).
"""
