"""Histogram, kernel, neighbour and mixture densities, and the choice of their smoothing."""
