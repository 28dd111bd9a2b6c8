"""Solving a model one strongly connected component at a time, each after all those that it leads to."""
