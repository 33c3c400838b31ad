import subprocess
import sys

WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
import torchrl_obs
print("imported")
from torchrl_obs import PostTrainingLogger
"""


def test_the_package_imports_without_torch_and_names_the_extra():
    result = subprocess.run([sys.executable, "-c", WITHOUT_TORCH], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "the 'torchrl' extra" in result.stderr.splitlines()[-1]
