"""Models of any kind, as a kernel takes them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.outlines import AnyModel
from fastq.simulate.sampled_game import pack_games
from fastq.simulate.sampled_mdp import pack_mdps
from fastq.simulate.sampled_world import pack_worlds
from fastq.simulate.sampler import Packed


def pack(models: Sequence[AnyModel], dtype: np.dtype) -> Packed:
    """They must be of one kind and shape."""
    alike: Sequence[Any] = models
    if isinstance(models[0], MDP):
        return pack_mdps(alike)
    return pack_games(alike) if isinstance(models[0], Game) else pack_worlds(alike, dtype)
