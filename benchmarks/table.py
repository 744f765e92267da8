"""Prints results as a Markdown table, a row at a time."""


class Table:
    def __init__(self) -> None:
        self._started = False

    def row(self, cells: dict[str, object]) -> None:
        if not self._started:
            print("| " + " | ".join(cells) + " |\n" + "| --- " * len(cells) + "|")
            self._started = True
        print("| " + " | ".join(map(str, cells.values())) + " |", flush=True)
