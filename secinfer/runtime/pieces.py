"""How a batch is cut into the pieces that run at once."""

from secinfer.backends.pieces import even_pieces

__all__ = ["even_pieces"]
