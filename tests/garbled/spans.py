"""What the sums of a view's bits can tell. A vector has one bit of every element."""

import numpy as np
import torch


def as_number(bits):
    return int.from_bytes(np.packbits(np.asarray(bits, dtype=np.uint8)).tobytes())


def columns(labels):
    return map(as_number, np.unpackbits(labels.contiguous().view(torch.uint8).numpy(), axis=1).T)


def extend(basis, vectors):
    """Gaussian elimination over GF(2). Gives how many of the vectors were independent."""
    before = len(basis)
    for vector in vectors:
        while (top := vector.bit_length()) in basis:
            vector ^= basis[top]
        if vector:
            basis[top] = vector
    return len(basis) - before


def leaks(basis, x):
    """Whether some sum of the view is a function of x that is not constant."""
    return extend(dict(basis), (as_number(x == value) for value in x.unique())) < len(x.unique()) - 1
