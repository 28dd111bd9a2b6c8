"""The solution methods, each a generator of Bellman sweeps, and the choice among them."""
