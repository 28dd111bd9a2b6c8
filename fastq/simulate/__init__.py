"""The code that a training kernel is compiled from. `loop.py` is the place to start."""
