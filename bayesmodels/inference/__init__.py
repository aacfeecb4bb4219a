"""From a likelihood and a prior to a calibrated fit. Start with `fitting.py`."""
