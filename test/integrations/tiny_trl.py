"""Real TRL trainers on a tiny random model. As a script, one process of a distributed run."""

import json
import math
import sys
from pathlib import Path

import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
    TrainerCallback,
    set_seed,
)

from torchrl_obs.integrations.trl import attach

WORDS = ["<pad>", "<end>", "train", "test", *"abcdefgh"]
GROUP, BATCH, MAX_TOKENS = 4, 8, 5


def prompts(split, chat=False):
    texts = [f"{split} {letter}" for letter in "abcdefgh"]
    chats = [[{"role": "user", "content": text}] for text in texts]
    return Dataset.from_dict({"prompt": chats if chat else texts})


def text_of(message):
    return message if isinstance(message, str) else message[-1]["content"]


def echo(prompts, completions, **_):
    pairs = zip(prompts, completions, strict=True)
    return [float(text_of(prompt)[-1] in text_of(reply).split()) for prompt, reply in pairs]


def length(completion_ids, **_):
    return [len(ids) / 4 for ids in completion_ids]


class Witness:
    """A reward of 0 that notes the training batches it sees."""

    __name__ = "witness"

    def __init__(self):
        self.seen = []

    def __call__(self, prompts, completions, trainer_state, **_):
        if text_of(prompts[0]).startswith("train"):
            step = trainer_state.global_step + 1
            pairs = zip(prompts, completions, strict=True)
            self.seen += [[step, text_of(prompt), text_of(reply)] for prompt, reply in pairs]
        return [0.0] * len(prompts)


class LogsNaN(TrainerCallback):
    """Has one process log a gradient norm of NaN from a step on."""

    def __init__(self, from_step, process=0):
        self.from_step, self.process = from_step, process

    def on_log(self, args, state, control, logs, **_):
        is_due = args.process_index == self.process and state.global_step >= self.from_step
        if is_due and "grad_norm" in logs:
            logs["grad_norm"] = math.nan


def model_and_tokenizer():
    set_seed(0)
    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<end>",
        chat_template="{% for message in messages %}{{ message.content }} {% endfor %}",
    )
    config = LlamaConfig(
        vocab_size=len(WORDS),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=None,
        pad_token_id=0,
        eos_token_id=1,
    )
    return {"model": LlamaForCausalLM(config), "processing_class": tokenizer}


def settings(folder, **changes):
    return {
        "output_dir": str(Path(folder) / "output"),
        "use_cpu": True,
        "bf16": False,
        "report_to": "none",
        "max_steps": 4,
        "logging_steps": 1,
        "save_strategy": "no",
        "learning_rate": 1e-2,
        "per_device_train_batch_size": BATCH,
        **changes,
    }


def online_trainer(folder, rewards=(echo, length), *, name="GRPO", chat=False, **changes):
    generation = {"num_generations": GROUP, "max_completion_length": MAX_TOKENS, "beta": 0.0}
    return getattr(trl, f"{name}Trainer")(
        **model_and_tokenizer(),
        args=getattr(trl, f"{name}Config")(**settings(folder, **generation | changes)),
        reward_funcs=list(rewards),
        train_dataset=prompts("train", chat),
        eval_dataset=prompts("test", chat),
    )


if __name__ == "__main__":
    folder, witness = Path(sys.argv[1]), Witness()
    # A batch of 6 on each process puts one group of 4 across the two.
    trainer = online_trainer(
        folder, [echo, witness], per_device_train_batch_size=6, ddp_backend="gloo"
    )
    attach(trainer, folder / "run")
    trainer.train()
    (folder / f"seen-{trainer.args.process_index}.json").write_text(json.dumps(witness.seen))
    trainer.save_state()

    endings = []
    for process in 0, 1:
        trainer = online_trainer(folder / f"nan-{process}", max_steps=40, ddp_backend="gloo")
        trainer.add_callback(LogsNaN(10, process))
        callback = attach(trainer, folder / f"nan-{process}" / "run", halt=True)
        endings.append([trainer.train().global_step, callback.should_halt, str(callback.halted_by)])
    (folder / f"endings-{trainer.args.process_index}.json").write_text(json.dumps(endings))

    def fails_on_one_process(prompts, trainer_state, **_):
        if trainer.args.process_index == 1 and trainer_state.global_step == 1:
            raise OSError("the judge is down")
        return [0.0] * len(prompts)

    trainer = online_trainer(folder, [fails_on_one_process], ddp_backend="gloo")
    attach(trainer, folder / "failing")
    trainer.train()
