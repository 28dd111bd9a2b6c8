"""Learning: agents, ways of exploring, the training loop and its results."""
