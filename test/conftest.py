import os

import pytest
from hypothesis import settings

# Set before any of these libraries is imported. Subprocesses inherit them.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    WANDB_SILENT="true",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def warned(caplog):
    """A function that gives the warnings that the package has logged so far."""
    return lambda: [r.getMessage() for r in caplog.records if r.name == "torchrl_obs"]


@pytest.fixture(autouse=True)
def private_caches(tmp_path_factory, monkeypatch):
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path_factory.getbasetemp() / "wandb-home"))
