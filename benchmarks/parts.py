"""Runs the parts of a benchmark that the command line names, or else all of them."""

import sys
from collections.abc import Callable


def run_parts(*parts: Callable[[], None]) -> None:
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    if unknown := [name for name in sys.argv[1:] if name not in by_name]:
        sys.exit(f"There is no part {unknown[0]!r}. The parts are {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
        print()
