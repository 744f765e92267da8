"""The `secinfer` command."""

import typer

from secinfer.cli import model, parties, setting_up
from secinfer.cli.terminal import reporting

app = typer.Typer(
    help="Private inference for PyTorch models, with the parties on separate hosts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can print local variables, and so secrets
)

for command in (
    model.compile,
    setting_up.keygen,
    setting_up.init,
    parties.serve,
    parties.prepare,
    parties.infer,
    model.info,
):
    app.command()(reporting(command))
