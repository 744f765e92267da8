"""`python -m secinfer`, which is also how torchrun starts the command."""

from secinfer.cli import app

app(prog_name="secinfer")
