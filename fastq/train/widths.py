"""How many lanes a kernel has on the CPU. It changes no result, and the thresholds come from timings."""

from fastq.train.players import Players

BEYOND_CACHE = 2**21  # bytes of a row's tables from which more lanes pay, by waiting for more misses at once
CROWDED_BYTES = 2**17  # from which the lanes of a long rule push each other's rows out of the cache
LONG_RULE = 500  # instructions
CROWDED_GAME = 2**15  # bytes from which those of a game do
SMALL_TABLES = 2**14  # bytes, of which 64 lanes' fit in a core's cache


def lanes_for(share: int, players: Players, world_loops: bool) -> int:
    """The fewest lanes that hold a thread's share of rows. Idle ones cost little, as a step mostly waits."""
    if share <= 2:
        return 1
    most = _best_width(players, world_loops)
    return min(1 << (share - 1).bit_length(), most if share >= most else 32)


def _best_width(players: Players, world_loops: bool) -> int:
    n_bytes = players.n_bytes
    rules = [own.rule for own in players]
    if len(players) > 1 and n_bytes >= CROWDED_GAME:  # each player's misses overlap with the others' already
        return 16 if len(players) == 2 else 8
    if n_bytes >= BEYOND_CACHE:
        return 64
    if n_bytes >= CROWDED_BYTES and max(rule.cost for rule in rules) >= LONG_RULE:
        return 16
    if any(rule.spec.chooses_ahead and rule.spec.counts_visits for rule in rules):
        return 16
    # Each turn of a world's loop waits for the one before it, and more lanes fill that time.
    return 64 if world_loops and n_bytes <= SMALL_TABLES else 32
