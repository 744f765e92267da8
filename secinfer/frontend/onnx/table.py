"""The table of operators in docs/onnx.md. Print it with `python -m secinfer.frontend.onnx.table`."""

from secinfer.frontend.onnx.operators import OPERATORS


def operators_table() -> str:
    rows = ["| group | ONNX operators |", "| --- | --- |"]
    for group in sorted({operator.group for operator in OPERATORS.values()}):
        names = sorted(name for name, operator in OPERATORS.items() if operator.group == group)
        rows.append(f"| {group} | {', '.join(f'`{name}`' for name in names)} |")
    return "\n".join(rows)


if __name__ == "__main__":
    print(operators_table())
