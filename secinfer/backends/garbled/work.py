"""The units in which a circuit's work is counted. The cost model has a measured time for each."""

from enum import Enum, auto


class Work(Enum):
    STAGE = auto()  # Python's share of one call of a kernel
    MOVED_BYTE = auto()  # of labels that are copied or added
    FREE_GATE = auto()
    MOVED_WIRE = auto()  # a Boolean label that a program loads or stores
    AND_GATE = auto()
    RING_LABEL = auto()  # turned from digits to bit planes, or back
    RING_ROW = auto()  # of a composition or a decomposition modulo 2^k
    PRODUCT_32 = auto()  # a digit times a weight, added up, in a 32-bit ring
    PRODUCT_64 = auto()
    RESIDUE_BYTE = auto()  # that is copied or added
    RESIDUE_PRODUCT = auto()
    RESIDUE_GARBLING = auto()  # a digit that the garbler handles in a residue program, or the like in AES
    RESIDUE_EVALUATION = auto()
