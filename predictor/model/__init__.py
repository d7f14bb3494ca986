"""What a model is. `scorer.py` follows one pick through the shortlist, the features, the network and the trees."""

from functools import lru_cache

from .format_1 import Format1Scorer
from .model import Header, Model
from .scorer import Scorer

__all__ = ["Header", "Model", "Scorer", "scorer_of"]


@lru_cache(maxsize=64)
def scorer_of(model: Model) -> Scorer:
    return (Format1Scorer if model.header.ranks_as_format_1 else Scorer)(model)
