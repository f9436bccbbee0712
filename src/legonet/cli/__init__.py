"""The command line: options in, one API call, printing.

Each public module here is a command and defines `command`. They import the API inside that function, which
keeps `--help` quick.
"""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

import legonet
from legonet.core.errors import InputError, TrainingError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"legonet {legonet.__version__}")
        raise typer.Exit


def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train a segmentation model on your scans, see how good it is, and measure a cohort with it."""
    from legonet.cli._console import show_log_and_progress

    show_log_and_progress()


def build_app() -> typer.Typer:
    app = typer.Typer(
        rich_markup_mode=None, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    app.callback()(_start)
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            app.command(module.name)(import_module(f"{__name__}.{module.name}").command)
    return app


def _hasten_start_up() -> None:
    """These change the whole process, so the API leaves them alone."""
    # Imports make a million objects that stay, and the collector would look at them again and again.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if len(sys.argv) > 2 and "--help" not in sys.argv and "pydicom" not in sys.modules:
        # nibabel would import pydicom and its decoders, for a header extension that we never read.
        sys.modules["pydicom"] = None  # type: ignore[assignment]
        import_module("nibabel")
        del sys.modules["pydicom"]


def main() -> None:
    """Run a command. Exit with 2 for bad input, and with 1 where the work itself failed."""
    _hasten_start_up()
    try:
        build_app()(prog_name="legonet")
    except (InputError, TrainingError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
