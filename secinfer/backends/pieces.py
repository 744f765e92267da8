"""How a batch is cut into the pieces that run at once."""


def largest_piece(samples: int, most: int) -> int:
    return -(-samples // -(-samples // most))


def even_pieces(samples: int, most: int) -> list[int]:
    """As few as will do, the largest first."""
    count = -(-samples // most)
    return [(samples + at) // count for at in reversed(range(count))]
