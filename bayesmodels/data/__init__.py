"""Checked tables and labels, and the per-class statistics of their rows."""
