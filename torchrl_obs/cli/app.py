"""Run a command, and turn whatever ends it into an exit status."""

import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from torchrl_obs import __version__
from torchrl_obs.cli.screen import tell
from torchrl_obs.cli.startup import configure_libraries
from torchrl_obs.recording.layout import RecordingError

PROGRAM = "torchrl-obs"
BAD_INPUT = 2


def main() -> None:
    """Run the process's command line, and exit."""
    configure_libraries()
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed, as by `>&-`.
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # An exit, unlike the default action, lets an export remove its draft.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    status = execute(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:  # Or Python would try again at exit, and change the status.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def execute(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    status = 0
    try:
        status = _invoke(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        return status
    except MemoryError:
        return _refuse("There is not enough memory for this.")
    except typer.TyperException as error:
        where = getattr(getattr(error, "ctx", None), "command_path", PROGRAM)
        # A webhook's URL is a secret, also where it was typed in the wrong place.
        message = re.sub(r"https?://[^\s')]+", "<URL>", error.format_message())
        return _refuse(f"{message.rstrip('.')}. See `{where} --help`.")
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        return _refuse(f"{error.filename}: {cause}." if error.filename else f"{cause}.")
    except (RecordingError, ImportError) as error:  # The latter names a missing extra.
        return _refuse(str(error))
    return status


def _invoke(arguments: Sequence[str]) -> int:
    from torchrl_obs.cli.commands import COMMANDS, GROUPS  # Here, a Ctrl-C is caught already.

    app = _app(COMMANDS, callback=_root)
    for name, module in GROUPS.items():
        app.add_typer(_app(module.COMMANDS, help=module.HELP), name=name)
    group = typer.main.get_command(app)
    try:
        # Not app(), which exits with 1 on a closed pipe and prints arguments as they are.
        with group.make_context(
            PROGRAM, list(arguments) or ["--help"], help_option_names=["-h", "--help"]
        ) as context:
            group.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def _app(commands: Sequence[Callable[..., None]], **options: Any) -> typer.Typer:
    app = typer.Typer(add_completion=False, rich_markup_mode=None, **options)
    for command in commands:
        name = command.__name__.removesuffix("_").replace("_", "-")
        # Or the list of commands would cut it short.
        first_sentence = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]
        app.command(name, short_help=first_sentence)(command)
    return app


def _refuse(message: str) -> int:
    tell(f"{PROGRAM}: {message}")
    return BAD_INPUT


def _print_version(asked: bool) -> None:
    if asked:
        print(f"{PROGRAM} {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Look into recordings and logs of RL post-training runs."""
