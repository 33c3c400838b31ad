"""Build the same rollouts in each layout that the logger reads."""

import math
from dataclasses import dataclass

import torch
from tensordict import NonTensorData, NonTensorStack, TensorDict, lazy_stack
from torchrl.modules.llm import Masks, Tokens

GARBAGE = math.nan  # What prompt and padding positions hold.


@dataclass
class Turn:
    reward: float = 0.0
    length: int = 1
    prompt_length: int = 2
    advantage: float = 0.0
    version: int = 0
    group: int = 0
    done: bool = True


class Spy:
    """A backend that keeps what it gets."""

    def __init__(self):
        self.calls, self.texts = [], []

    def log_metrics(self, metrics, step=None):
        self.calls.append((step, metrics))

    def log_str(self, name, value, step=None):
        self.texts.append((name, value, step))


def _fields(turn, rewards, prompt_width=None, response_width=None, mask="attention"):
    left = (prompt_width or turn.prompt_length) - turn.prompt_length
    right = (response_width or turn.length) - turn.length

    def spread(prompt, response, padding):
        return [padding] * left + [prompt] * turn.prompt_length + response + [padding] * right

    reward = {
        "scalar": [turn.reward],
        "repeated": spread(GARBAGE, [turn.reward] * turn.length, GARBAGE),
        "last": [0.0] * (turn.length - 1) + [turn.reward] + [GARBAGE] * right,
    }[rewards]
    fields = {
        ("next", "reward"): torch.tensor(reward, dtype=torch.float64)[:, None],
        ("next", "done"): torch.tensor([turn.done]),
        ("next", "policy_version"): torch.tensor(turn.version),
        ("advantage",): torch.tensor([[turn.advantage]], dtype=torch.float64),
        ("group_id",): torch.tensor(turn.group),
        ("tokens", "prompt"): torch.tensor([0] * left + [5] * turn.prompt_length),
        ("tokens", "response"): torch.tensor([7] * turn.length + [0] * right),
    }
    if mask == "attention":
        fields["masks", "all_attention_mask"] = torch.tensor(spread(1, [1] * turn.length, 0)).bool()
    elif mask == "assistant":
        earlier_turn = spread(0, [1] * turn.length, 0)
        earlier_turn[left] = 1
        fields["masks", "all_assistant_mask"] = torch.tensor(earlier_turn).bool()
    return fields


def _padded_fields(turns, rewards, mask="attention"):
    widths = max(t.prompt_length for t in turns), max(t.length for t in turns)
    return [_fields(turn, rewards, *widths, mask) for turn in turns]


def _as_generated(fields, padded):
    row = TensorDict(fields)
    row["tokens"] = Tokens(**row["tokens"], padded=padded)
    row["masks"] = Masks(**row["masks"], padded=padded)
    return row


def ragged(turns, rewards="scalar"):
    return lazy_stack([_as_generated(_fields(turn, rewards), False) for turn in turns])


def ragged_without_masks(turns, rewards="scalar"):
    return lazy_stack([TensorDict(_fields(turn, rewards, mask=None)) for turn in turns])


def padded(turns, rewards="scalar", mask="attention"):
    return torch.stack([TensorDict(fields) for fields in _padded_fields(turns, rewards, mask)])


def padded_with_assistant_mask(turns, rewards="scalar"):
    return padded(turns, rewards, mask="assistant")


def lazily_padded(turns, rewards="scalar"):
    """Rows from two generation calls, each padded to its own width, as a buffer mixes them."""
    calls = [call for call in (turns[::2], turns[1::2]) if call]
    rows = [iter(_padded_fields(call, rewards)) for call in calls]
    return lazy_stack([_as_generated(next(rows[i % 2]), True) for i in range(len(turns))])


def _nested(turns, rewards, layout):
    rows = [_fields(turn, rewards) for turn in turns]
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    return TensorDict(
        {
            key: torch.nested.nested_tensor(column, layout=layout)
            if key[0] in ("tokens", "masks") or key[-1] == "reward"
            else torch.stack(column)
            for key, column in columns.items()
        },
        batch_size=[len(turns)],
    )


def jagged(turns, rewards="scalar"):
    return _nested(turns, rewards, torch.jagged)


def strided(turns, rewards="scalar"):
    return _nested(turns, rewards, torch.strided)


def list_of_dicts(turns, rewards="scalar"):
    return [row.to_dict() for row in ragged_without_masks(turns, rewards).unbind(0)]


def dict_of_lists(turns, rewards="scalar"):
    columns = {}
    for turn in turns:
        for (*parents, name), value in _fields(turn, rewards, mask=None).items():
            node = columns.setdefault(parents[0], {}) if parents else columns
            node.setdefault(name, []).append(value.tolist())
    return columns


FLAT_LAYOUTS = [
    ragged,
    ragged_without_masks,
    padded,
    padded_with_assistant_mask,
    lazily_padded,
    jagged,
    strided,
    list_of_dicts,
    dict_of_lists,
]


def stacked_over_time(sequences, rewards="scalar"):
    """``[B, T]`` as a collector stacks it."""
    return lazy_stack([ragged(step, rewards) for step in zip(*sequences, strict=True)], -1)


def padded_over_time(sequences, rewards="scalar"):
    return lazy_stack([padded(step, rewards) for step in zip(*sequences, strict=True)], -1)


def stacked_over_envs(sequences, rewards="scalar"):
    return lazy_stack([ragged(sequence, rewards) for sequence in sequences])


def dense_over_time(sequences, rewards="scalar"):
    turns = [turn for sequence in sequences for turn in sequence]
    return padded(turns, rewards).reshape(len(sequences), -1)


def list_of_trajectories(sequences, rewards="scalar"):
    return [ragged(sequence, rewards) for sequence in sequences]


TIME_LAYOUTS = [
    stacked_over_time,
    padded_over_time,
    stacked_over_envs,
    dense_over_time,
    list_of_trajectories,
]


def with_rewards(rewards, **columns):
    """A flat batch with little but rewards. Lists of strings or ``None`` stay Python objects."""

    def column(values):
        if any(value is None or isinstance(value, str) for value in values):
            return NonTensorStack(*map(NonTensorData, values))
        return torch.tensor(values, dtype=torch.float64)

    fields = {("next", "reward"): rewards, **columns}
    return TensorDict({key: column(v) for key, v in fields.items()}, batch_size=[len(rewards)])
