"""The torchrl-obs command."""

import signal
import sys


def main() -> None:
    """The entry point. A Ctrl-C during the imports gets no traceback either."""
    try:
        from torchrl_obs.cli import app
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    app.main()
