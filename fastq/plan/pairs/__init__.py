"""Solvers for a model that is held as a list of pairs: one with afterstates, or with few of its pairs allowed."""
