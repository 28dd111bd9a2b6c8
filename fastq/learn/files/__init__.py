"""Runs as saved files."""
