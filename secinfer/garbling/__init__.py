"""Garbling outside `secinfer.compile`: the protocol's separate steps."""

from secinfer.garbling.steps import Evaluator, GarbledTables, Garbler, InputOwner, ResultOwner

__all__ = ["Evaluator", "GarbledTables", "Garbler", "InputOwner", "ResultOwner"]
