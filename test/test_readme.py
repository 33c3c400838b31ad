import re
from pathlib import Path

from readback import tensorboard_curves

README = Path(__file__).parents[1] / "README.md"


def test_the_readmes_loop_runs_and_learns(tmp_path, monkeypatch, warned):
    monkeypatch.chdir(tmp_path)
    [example] = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)
    exec(example, {})
    rewards = [value for _, value in tensorboard_curves("runs/mine")["rollout/reward_mean"]]
    assert rewards[-1] > rewards[0] + 0.3
    assert warned() == []
