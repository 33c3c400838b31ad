import json

import pytest


@pytest.fixture
def saved(tmp_path):
    """Saves text, bytes or rows under a name, and gives the path."""

    def save(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        if isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
