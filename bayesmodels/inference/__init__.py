"""Runs a PyMC model, and summarises draws with ArviZ. Both libraries load on first use."""
