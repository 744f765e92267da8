"""Garbling outside `secinfer.compile`: the protocol's separate steps, secret integers, and the cost model."""

from secinfer.garbling.bits import Bits
from secinfer.garbling.circuits import IntegerCircuit, Integers
from secinfer.garbling.costs import (
    Estimate,
    Prediction,
    equivalent_ratios,
    operation_costs,
    predict,
    unit_times,
)
from secinfer.garbling.integers import select
from secinfer.garbling.residues import Residues, to_bits, to_residues
from secinfer.garbling.steps import Evaluator, GarbledTables, Garbler, InputOwner, ResultOwner

__all__ = [
    "Bits",
    "Estimate",
    "Evaluator",
    "GarbledTables",
    "Garbler",
    "InputOwner",
    "IntegerCircuit",
    "Integers",
    "Prediction",
    "Residues",
    "ResultOwner",
    "equivalent_ratios",
    "operation_costs",
    "predict",
    "select",
    "to_bits",
    "to_residues",
    "unit_times",
]
