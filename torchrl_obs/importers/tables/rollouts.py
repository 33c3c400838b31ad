"""A table with a row for each rollout."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from torchrl_obs.importers.cells import Row, as_number, is_blank
from torchrl_obs.importers.held_out import split_of
from torchrl_obs.importers.json_files import parsed
from torchrl_obs.importers.log import Log
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.delimited import unescaped
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.recording.records import TEXT_COLUMNS
from torchrl_obs.signals import candidates

_NUMBERS = ("reward_total", "advantage", "completion_len", "truncated", "policy_version")
_STRUCTURES = ("turns", "reward_components", "metadata")
# In our own export, these say who wrote a rollout.
_ORIGIN = ("attempt", "rank", "writer")


def holds_rollouts(table: Table) -> bool:
    """A table of metrics may show one completion with each step, and is told by its loss."""
    if _is_export(table):
        return True
    has_text = table.text_column([*columns.ROLLOUT["completion_text"], *columns.ROLLOUT["turns"]])
    has_text = has_text or table.column(set(columns.TEXT) & set(columns.ROLLOUT["completion_text"]))
    signals = candidates(table.filled).keys()
    steps = [str(row.get(name)) for name in table.step_columns()[:1] for row in table.first_rows]
    has_a_row_per_step = 1 < len(set(steps)) == len(steps)
    of_training = ["loss", "grad_norm", "lr", *(["kl", "entropy"] if has_a_row_per_step else [])]
    return bool(has_text) and signals.isdisjoint(of_training)


class Rollouts:
    """Adds tables of rollouts to a log, and then what their rewards say of each step."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._seen: set[int] = set()
        self._latest, self._went_back = -1, False
        self._numbers: defaultdict[tuple[int, str, str], array[float]] = defaultdict(
            lambda: array("d")
        )

    def add(self, table: Table, step: int | None = None, evaluation: bool = False) -> None:
        """``step`` is for a table that has no column of steps."""
        steps = table.step_columns()
        if not steps and step is None:
            self._log.report("It has no column of steps, so all its rollouts are at step 0.")
        rows = table.by_step(steps, self._log) if steps else ((step or 0, r) for r in table.rows)
        for at, sample in self._samples(table, rows):
            held_out = evaluation or bool(split_of(sample))
            if not held_out:
                self._follow(at)
            for field in _NUMBERS[:-1]:
                if isinstance(value := sample.get(field), float) and math.isfinite(value):
                    self._numbers[at, "eval" if held_out else "rollout", field].append(value)
            self._log.add_samples(at, [sample], bool(as_number(sample.pop("text_left_out", None))))

    def add_statistics(self) -> None:
        """Under the names that the logger gives them."""
        for (step, prefix, field), values in self._numbers.items():
            with np.errstate(all="ignore"):
                statistics = _statistics(field, np.asarray(values))
            self._log.add_row(step, {f"{prefix}/{k}": value for k, value in statistics.items()})

    def _follow(self, step: int) -> None:
        """A restart looks like rollouts that were sorted or came late, so the user must tell."""
        if step < self._latest and step in self._seen and not self._went_back:
            self._went_back = True
            self._log.report(
                f"Its rollouts return to step {step} after step {self._latest}. If the run was "
                "restarted there, those from before and after are mixed."
            )
        self._latest = step
        self._seen.add(step)

    def _samples(self, table: Table, rows: Iterable[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        # A column that is empty at first may be filled later.
        fields = {
            name: field
            for field, names in columns.ROLLOUT.items()
            for name in columns.called(names, table.filled)[:1] or names
        }
        is_export = _is_export(table)
        components = [] if is_export else _reward_functions(table, fields)
        if len(components) > 1:
            self._log.report(f"Each reward is taken as the plain sum of {', '.join(components)}.")
        for step, row in rows:
            sample = {fields.get(k, k): cell for k, cell in row.items() if cell is not None}
            if is_export:
                sample = _from_export(sample)
            for field in _NUMBERS:
                if field in sample and (number := _number(sample[field])) is not sample[field]:
                    sample[field] = number
            if components:
                scores = {name: as_number(sample.pop(name, None)) for name in components}
                known = [s for s in scores.values() if s is not None and not math.isnan(s)]
                sample |= {"reward_components": scores, "reward_total": sum(known, 0.0)}
            yield step, _with_turns(sample)


def _is_export(table: Table) -> bool:
    return "text_left_out" in table.filled


def _number(cell: Any) -> Any:
    """What is no number stays as it is, and is reported as the rollout is added."""
    number = as_number(cell)
    return number if number is not None or is_blank(cell) else cell


def _reward_functions(table: Table, fields: dict[str, str]) -> list[str]:
    """TRL writes no total, but a column for each function between completion and advantage."""
    roles = [fields.get(name, name) for name in table.first_rows[0]]
    if "reward_total" in roles or not {"completion_text", "advantage"} <= set(roles):
        return []
    between = roles[roles.index("completion_text") + 1 : roles.index("advantage")]
    return [name for name in between if name in table.filled and not table.text_column([name])]


def _from_export(sample: Row) -> Row:
    sample = {key: value for key, value in sample.items() if key not in _ORIGIN}
    if isinstance(sample.get("text_left_out"), str):  # All of a CSV is text.
        sample = {k: unescaped(v) if isinstance(v, str) else v for k, v in sample.items()}
    for key in _STRUCTURES:
        if isinstance(sample.get(key), str):
            sample[key] = parsed(sample[key])
    if isinstance(scores := sample.get("reward_components"), dict):
        sample["reward_components"] = {name: as_number(score) for name, score in scores.items()}
    for turn in sample["turns"] if _are_messages(sample.get("turns")) else ():
        details = turn.pop("details", None)
        details = parsed(details) if isinstance(details, str) else details
        turn.update(details if isinstance(details, dict) else {})
    return sample


def _with_turns(sample: Row) -> Row:
    """A prompt or a completion that is a list of chat messages becomes turns."""
    if "turns" in sample and not isinstance(sample["turns"], list):
        turns = sample.pop("turns")
        turns = (parsed(turns) if isinstance(turns, str) else None) or turns
        sample["turns" if _are_messages(turns) else "messages"] = turns
    if any(_are_messages(sample.get(key)) for key in TEXT_COLUMNS[:-1]):
        sample["turns"] = []
        for key, role in (("prompt_text", "user"), ("completion_text", "assistant")):
            if (text := sample.pop(key, None)) is not None:
                sample["turns"] += (
                    text if _are_messages(text) else [{"role": role, "content": text}]
                )
    return sample


def _are_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(v, dict) and "role" in v for v in value)


def _statistics(field: str, values: np.ndarray) -> dict[str, float]:
    if field == "truncated":
        return {"truncated_frac": (values != 0).mean()}
    if field == "completion_len":
        return {"seq_length_mean": values.mean(), "seq_length_max": values.max()}
    name = field.removesuffix("_total")
    spread = {f"{name}_std": values.std(ddof=1)} if len(values) > 1 else {}
    return {f"{name}_mean": values.mean(), **spread}
