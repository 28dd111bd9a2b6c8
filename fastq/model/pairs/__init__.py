"""Models that are held as a list of state-action pairs: the list, how arrays become one, and its checks."""

from fastq.model.pairs.pairs import Inspected, Lists, Pairs, all_pairs, listed_pairs

__all__ = ["Inspected", "Lists", "Pairs", "all_pairs", "listed_pairs"]
