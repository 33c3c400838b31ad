"""A tiny chat model in TorchRL's real environment and collector."""

import pytest
import torch
from tensordict import TensorDict, lazy_stack
from tokenizers import Tokenizer, models, pre_tokenizers
from torchrl.collectors.llm import LLMCollector
from torchrl.envs import StepCounter, Transform
from torchrl.envs.llm import ChatEnv
from torchrl.modules.llm import TransformersWrapper
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

WORDS = ["<pad>", "<|im_end|>", "<|im_start|>", "user", "assistant", "\n", "a", "b"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
    "{% else %}{{ m.content }}<|im_end|>{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class CountLetter(Transform):
    def _step(self, tensordict, next_tensordict):
        counts = [float(text.count("a")) for text in tensordict["text", "response"]]
        return next_tensordict.set("reward", torch.tensor(counts).reshape(-1, 1, 1))


class TinyChat:
    max_new_tokens, group_size = 5, 4

    def __init__(self):
        torch.manual_seed(0)
        words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "b"))
        words.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
        words.add_tokens(WORDS[3:])
        self.tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=words,
            pad_token=WORDS[0],
            eos_token=WORDS[1],
            bos_token=WORDS[2],
            chat_template=CHATML,
        )
        config = LlamaConfig(
            vocab_size=len(WORDS),
            hidden_size=8,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=1,
        )
        config.pad_token_id, config.eos_token_id, config.bos_token_id = 0, 1, 2
        self.model = LlamaForCausalLM(config).eval()

    def wrapper(self, **options):
        return TransformersWrapper(self.model, tokenizer=self.tokenizer, **options)

    def collector(self, steps=1, pad_output=False, max_turns=1, **options):
        def prompts():
            while True:
                yield lazy_stack([TensorDict(query="a"), TensorDict(query="b b a")])

        env = ChatEnv.from_dataloader(
            prompts(), repeats=self.group_size, batch_size=(8,), tokenizer=self.tokenizer
        )
        policy = self.wrapper(
            pad_output=pad_output,
            generate_kwargs={
                "max_new_tokens": self.max_new_tokens,
                "do_sample": True,
                "suppress_tokens": [0, 2, 3, 4, 5],
            },
        )
        return LLMCollector(
            env.append_transform(StepCounter(max_turns)).append_transform(CountLetter()),
            policy=policy,
            dialog_turns_per_batch=8 * steps,
            track_policy_version=True,
            **options,
        )


@pytest.fixture
def chat():
    return TinyChat()
