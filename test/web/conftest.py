from contextlib import ExitStack

import pytest
from serving import serving


@pytest.fixture
def serve():
    """A function that serves a folder until the test ends."""
    with ExitStack() as stack:
        yield lambda folder, **options: stack.enter_context(serving(folder, **options))
