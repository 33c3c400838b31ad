import subprocess
import sys

import pytest

from torchrl_obs import Recorder

HEAVY = {"numpy", "pyarrow", "torch", "matplotlib", "jinja2", "starlette", "uvicorn", "bokeh"}
LIST_MODULES = """
import atexit, sys, torchrl_obs.cli as cli
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
cli.main()
"""


@pytest.mark.parametrize("arguments", ["--help", "profile --help", "dashboard --help", "ls"])
def test_help_and_ls_import_no_heavy_library(tmp_path, arguments):
    with Recorder(tmp_path / "run") as rec:
        rec.log_step(1, reward_mean=1)
    command = [sys.executable, "-c", LIST_MODULES, *arguments.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "typer" in (modules := done.stderr.split())
    assert not HEAVY.intersection(modules)
