"""A small random chat model that needs no download."""

from collections import Counter

from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from post_training.prompts import Prompt

MAX_WORDS = 1000
PAD, UNKNOWN, REPLY, END = SPECIAL_TOKENS = "<pad>", "<unk>", "<reply>", "<end>"
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }} {% endfor %}" + REPLY


def make_tiny_tokenizer(prompts: list[Prompt]) -> PreTrainedTokenizerFast:
    """A word-level tokenizer that knows the commonest words of the prompts and their fields."""
    counts: Counter[str] = Counter()
    for prompt in prompts:
        contents = [message["content"] for message in prompt.messages]
        fields = [value for value in prompt.example.values() if isinstance(value, str | int)]
        counts.update(word for text in contents + fields for word in str(text).split())
    words = dict.fromkeys([*SPECIAL_TOKENS, *(word for word, _ in counts.most_common(MAX_WORDS))])
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        unk_token=UNKNOWN,
        eos_token=END,
        extra_special_tokens=[REPLY],
        chat_template=CHAT_TEMPLATE,
    )


def make_tiny_model(tokenizer: PreTrainedTokenizerFast) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    return LlamaForCausalLM(config)
