"""The recipes' commands in the README and the docs."""

from pathlib import Path

from doc_examples import PAGES, ROOT, blocks, commands
from hydra import compose, initialize_config_dir

from torchrl_obs import Run

COMMANDS = [words for page in PAGES for words in commands(page, "python") if "sota" in words[0]]
# These need a download or a cluster, so only their options are checked here.
TOO_LARGE = ("model.name=", "mode=async")


def test_each_command_is_accepted_and_those_of_the_tiny_model_train(train):
    from post_training.config import check_all_take_effect, check_options

    assert len(COMMANDS) > 5
    for number, (script, *options) in enumerate(COMMANDS):
        with initialize_config_dir(str((ROOT / script).parent), version_base="1.3"):
            config = compose(Path(script).stem, options)
        check_options(config)
        check_all_take_effect(config, [option.partition("=")[0] for option in options])
        if not any(option.startswith(TOO_LARGE) for option in options):
            given = dict(option.split("=") for option in options)
            # A resume asks for more rounds than the command before it.
            given = {"run_dir": f"runs/{number}"} | given | {"train.rounds": 3 + number // 2}
            given["train.rounds"] += "resume" in given
            recipe = "grpo" if "grpo" in script else "ei"
            train(recipe, *(f"{key}={value}" for key, value in given.items()))
            assert Run(given["run_dir"]).status == "finished", options


def test_the_example_of_a_reward():
    [source] = blocks("docs/recipes.md", "python")
    exec(source, names := {})
    assert names["reward"]("It is Paris", {"answer": "Paris"}) == {"correct": 1.0, "length": -0.03}
