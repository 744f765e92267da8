"""The command, called in this process."""

from pathlib import Path

from typer.testing import CliRunner

import secinfer
from secinfer.cli import app

ROOT = Path(secinfer.__file__).parents[1]


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output
