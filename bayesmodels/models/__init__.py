"""The PyMC specification. `builder` imports PyMC; `specification` is NumPy alone."""
