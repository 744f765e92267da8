"""How each aten operation is built from the graph's few nodes. Importing a module registers its rules."""

from secinfer.frontend.lowerings import (
    activations,
    arithmetic,
    attention,
    comparisons,
    convolutions,
    indexing,
    layers,
    movement,
    norms,
    pools,
    reductions,
)
from secinfer.frontend.lowerings.registry import Lowering, lowering_of, lowers

__all__ = [
    "Lowering",
    "activations",
    "arithmetic",
    "attention",
    "comparisons",
    "convolutions",
    "indexing",
    "layers",
    "lowering_of",
    "lowers",
    "movement",
    "norms",
    "pools",
    "reductions",
]
