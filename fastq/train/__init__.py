"""Running the kernel in one process: a checked job goes in, and a population of agents comes out."""
