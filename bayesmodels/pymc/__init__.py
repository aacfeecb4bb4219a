"""The model in PyMC. Start with `model.py`, which states it as a textbook does.

`fast_model.py` is the same model in the form that NUTS samples. Every file but `specification.py`
loads PyMC, which takes seconds, so other folders import them only when they are needed.
"""
