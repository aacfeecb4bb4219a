"""Arithmetic that knows no model: logs, compact matrices, truncated normals and threads."""
