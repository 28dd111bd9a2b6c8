"""Cutting jobs into pieces for executors and checkpoints."""
