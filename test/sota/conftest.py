import os
import runpy
import sys
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hydra import compose, initialize_config_dir
from tensordict import set_list_to_stack
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

RECIPES = Path(__file__).parents[2] / "sota-implementations"
SCRIPTS = {
    "grpo": RECIPES / "grpo/grpo.py",
    "ei": RECIPES / "expert-iteration/expert_iteration.py",
}
ALGORITHMS = {"grpo": "GRPO", "ei": "ExpertIteration"}
sys.path.insert(0, str(RECIPES))


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    threads = torch.get_num_threads()
    with patch.dict(os.environ):
        yield
    torch.set_num_threads(threads)


@pytest.fixture
def scripts():
    return SCRIPTS


@pytest.fixture
def train(monkeypatch):
    """Runs a recipe's script in this process, which saves importing torch each time."""

    def run(recipe, *overrides):
        monkeypatch.setattr(sys, "argv", [str(SCRIPTS[recipe]), *overrides])
        runpy.run_path(str(SCRIPTS[recipe]), run_name="__main__")

    return run


@pytest.fixture
def refusal(train, capsys):
    """Runs GRPO, or another recipe, expecting it to stop. Returns its one-line message."""

    def run(*overrides, recipe="grpo"):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            train(recipe, *overrides)
        assert stopped.value.code == 2
        errors = capsys.readouterr().err
        assert "Traceback" not in errors
        assert errors.splitlines()[-1].startswith("error: ")
        return errors.splitlines()[-1]

    return run


@pytest.fixture
def build_loop():
    """Builds a recipe's parts without running them."""
    from post_training.launch import make_loop

    def build(recipe, *overrides):
        script = SCRIPTS[recipe]
        with initialize_config_dir(str(script.parent), version_base="1.3"):
            cfg = compose(script.stem, list(overrides))
        return make_loop(runpy.run_path(str(script))[ALGORITHMS[recipe]](cfg), cfg)

    with set_list_to_stack(True):
        yield build


@pytest.fixture
def awkward_model(tmp_path):
    """A model folder with absolute positions, dropout, pad == eos, two stop tokens, skewed
    sampling defaults, and a name for which TorchRL has a chat template of its own."""
    words = ["<unk>", "<eos>", "<stop>", "<reply>", "say", "please", "a", "b", "c"]
    backend = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend,
        unk_token="<unk>",
        eos_token="<eos>",
        pad_token="<eos>",
        extra_special_tokens=["<stop>", "<reply>"],
        chat_template="{% for m in messages %}{{ m.content }} <eos> {% endfor %}<reply>",
    )
    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=len(words), n_positions=32, n_embd=32, n_layer=1, n_head=2, resid_pdrop=0.5
    )
    config.update({"bos_token_id": None, "eos_token_id": 1, "initializer_range": 0.1})
    model = GPT2LMHeadModel(config)
    model.generation_config = GenerationConfig(
        do_sample=True, top_k=2, top_p=0.5, repetition_penalty=3.0, eos_token_id=[1, 2]
    )
    model.save_pretrained(tmp_path / "my-qwen")
    tokenizer.save_pretrained(tmp_path / "my-qwen")
    return "my-qwen"


@pytest.fixture
def own_task(tmp_path, awkward_model):
    """Overrides for a user's model, prompts and reward, all by relative path."""
    (tmp_path / "prompts.jsonl").write_text(
        '{"prompt": "say a", "letter": "a"}\n'
        '{"prompt": "please please say b", "letter": "b"}\n'
        '{"prompt": [{"role": "system", "content": "please"},'
        ' {"role": "user", "content": "say c"}], "letter": "c"}\n'
    )
    (tmp_path / "score.py").write_text(
        "def reward(response, example):\n"
        "    words = response.split()\n"
        "    return {'letter': example['letter'] in words, 'short': -0.1 * len(words)}\n"
    )
    return [
        f"model.name={awkward_model}",
        "device=cpu",
        "task.prompts=prompts.jsonl",
        "task.reward=score.py:reward",
        "rollout.max_new_tokens=5",
        "rollout.prompts_per_round=4",
    ]
