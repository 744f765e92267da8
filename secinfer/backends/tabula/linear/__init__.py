"""The offline half of Delphi's linear protocol: shares of W r modulo 2^bits, for the client's masks r."""

from secinfer.backends.tabula.linear.cost import rehearse
from secinfer.backends.tabula.linear.layout import Layer
from secinfer.backends.tabula.linear.protocol import client_shares, server_shares
from secinfer.backends.tabula.linear.schedule import PACKINGS, Packing, Schedule
from secinfer.crypto.homomorphic.scheme import WIDEST_PLAIN as WIDEST

__all__ = [
    "PACKINGS",
    "WIDEST",
    "Layer",
    "Packing",
    "Schedule",
    "client_shares",
    "rehearse",
    "server_shares",
]
