"""Thin scikit-learn estimators that wire the layers together, and their saved files."""
