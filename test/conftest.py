import os

import pytest
from browsing import browser, page  # noqa: F401
from hypothesis import settings
from tensorboard.summary.writer import event_file_writer

# Set before any of these libraries is imported. Subprocesses inherit them.
os.environ.update(
    HF_HUB_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    WANDB_SILENT="true",
)

# Event files are read in name order. Tests resume within a second, where file 10 sorts before 9.
event_file_writer._global_uid = event_file_writer.AtomicCounter(1000)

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


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "sota")
