"""The table of operations in docs/operations.md. Print it with `python -m secinfer.frontend.table`."""

from collections import defaultdict

from secinfer.backends import BACKENDS
from secinfer.frontend.lowerings.registry import lowerings


def operations_table() -> str:
    """Every lowering ends in the plan's steps, and the conformance suite holds every backend to all those."""
    groups: defaultdict[str, set[str]] = defaultdict(set)
    for operation, lowering in lowerings().items():
        namespace, name = str(operation).split(".")[:2]
        if namespace == "aten":
            groups[lowering.group].add(name)
    backends = ", ".join(sorted(BACKENDS))
    rows = [
        f"| {group} | {', '.join(f'`{name}`' for name in sorted(names))} | {backends} |"
        for group, names in sorted(groups.items())
    ]
    return "\n".join(["| group | aten operations | backends |", "| --- | --- | --- |", *rows])


if __name__ == "__main__":
    print(operations_table())
