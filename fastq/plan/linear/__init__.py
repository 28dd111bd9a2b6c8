"""The values of one policy: solving v = r + γPv."""
