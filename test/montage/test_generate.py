import json
import shlex
import sys

import numpy as np
import pytest
from montage.produced import grey_levels

from torchrl_obs.montage import MontageError, write_checkpoint_video
from torchrl_obs.montage.child import run_child
from torchrl_obs.montage.generate import generate_video

PROGRAM = """
import json, pathlib, shutil, sys
here = pathlib.Path(__file__).parent
(here / "arguments.json").write_text(json.dumps(sys.argv[1:]))
print("loading")
source = here / "video_000.mp4"
"""
BY_CONVENTION = "shutil.copy(source, sys.argv[1] + '/inference_000.mp4')"


@pytest.fixture
def checkpoint(tmp_path):
    path = tmp_path / "it's {video}; $HOME" / "checkpoint_000001"
    path.mkdir(parents=True)
    return path


@pytest.fixture
def generate(tmp_path, checkpoint):
    """Runs a program that ends with ``code``, and gives the arguments that it got."""
    write_checkpoint_video(tmp_path, np.full((2, 16, 16, 3), 100, np.uint8))

    def generate(code, arguments="", episodes=1, explore=False):
        (tmp_path / "play.py").write_text(PROGRAM + code)
        command = f"{shlex.join([sys.executable, '-S', str(tmp_path / 'play.py')])} {arguments}"
        video = checkpoint / "clip.mp4"
        generate_video(checkpoint, video, episodes=episodes, explore=explore, command=command)
        assert grey_levels(video) == pytest.approx([100, 100], abs=3)
        assert list(checkpoint.iterdir()) == [video]
        return json.loads((tmp_path / "arguments.json").read_text())

    return generate


def test_placeholders_are_filled_within_each_argument(generate, checkpoint, capfd):
    arguments = "{video} --from={checkpoint} {episodes} {explore} '{\"a\": 1}' > *"
    got = generate("shutil.copy(source, sys.argv[1])", arguments, episodes=3, explore=True)
    assert got[1:] == [f"--from={checkpoint}", "3", "true", '{"a": 1}', ">", "*"]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("flags", [[], ["--explore_during_inference"]])
def test_a_command_without_placeholders_follows_the_convention(generate, checkpoint, flags):
    got = generate(BY_CONVENTION, episodes=10**9, explore=bool(flags))
    assert got == [str(checkpoint), "--num_episodes", "1000000000", "--video", *flags]


def test_a_command_may_write_the_video_itself(generate):
    generate("shutil.copy(source, sys.argv[1] + '/clip.mp4')", "{checkpoint}")


@pytest.mark.parametrize(
    ("code", "options", "cause"),
    [
        (f"{BY_CONVENTION}; sys.exit('no GPU')", {}, "exited with status 1: loading . no GPU"),
        ("shutil.copy(source, sys.argv[1]); sys.exit(5)", {"arguments": "{video}"}, "status 5"),
        (BY_CONVENTION.replace("000", "001"), {"episodes": 2}, "did not write"),
        ("", {}, "did not write .*inference_000.mp4"),
        ("", {"arguments": "{video}"}, "did not write {video}"),
        ("open(sys.argv[1], 'w').write('oops')", {"arguments": "{video}"}, "holds no video"),
        ("", {"arguments": "{video}", "explore": True}, "no {explore}"),
        ("", {"arguments": "{video}", "episodes": 2}, "no {episodes}"),
        ("", {"arguments": "'open"}, "No closing quotation"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(generate, checkpoint, code, options, cause):
    with pytest.raises(MontageError, match=f"Cannot generate .*clip.mp4.*{cause}"):
        generate(code, **options)
    assert not list(checkpoint.iterdir())


def test_an_older_file_is_neither_taken_nor_removed(generate, checkpoint):
    (checkpoint / "inference_000.mp4").write_text("older")
    with pytest.raises(MontageError, match="did not write"):
        generate("")
    assert (checkpoint / "inference_000.mp4").read_text() == "older"


@pytest.mark.parametrize(
    ("command", "folder", "cause"),
    [
        (None, "weights", "not RLlib's.*--inference_command"),
        (None, "policies", "old API stack.*--inference_command"),
        (" ", "weights", "command is empty"),
        ("./absent", "weights", "absent could not start: No such file"),
    ],
)
def test_what_cannot_be_run(checkpoint, command, folder, cause):
    (checkpoint / folder).mkdir()
    with pytest.raises(MontageError, match=cause):
        generate_video(checkpoint, checkpoint / "v.mp4", episodes=1, explore=False, command=command)


def test_a_program_that_hangs_is_ended():
    with pytest.raises(MontageError, match=r"did not finish in 0\.1 s"):
        run_child("It", [sys.executable, "-c", "import time; time.sleep(600)"], timeout_s=0.1)
