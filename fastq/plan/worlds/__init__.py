"""Planning in a world: sweeps that run its step in place of reading stored transitions, and when to store them."""
