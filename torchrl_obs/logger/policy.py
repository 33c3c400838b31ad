"""``policy/*``: entropy, KL and importance weights over response tokens."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import (
    chunks,
    end_to_end,
    last_positions,
    per_token,
    require_alike,
)
from torchrl_obs.logger.dtensor import splits_rows
from torchrl_obs.logger.tensors import Floats, HostFloats, Metrics, is_jagged_on_device, to_device

_QUARTERS = 4
_AUXILIARY = ("tokens", "log_sum_squared_weights", "tokens_by_quarter")
_CURE = "Pass tensors of one shape, or lists with a tensor for each response."


def policy_totals(
    log_probs: Any, mask: Any, others: Mapping[str, Any], clip_epsilon: Any, guard: Guard
) -> dict[str, Floats]:
    """The sums that :func:`policy_metrics` takes, for each chunk of rows.

    Args:
        log_probs: The current policy's log-probability of each token.
        mask: True on response tokens.
        others: The other per-token arguments of ``log_policy``, by name.
        clip_epsilon: A number or a ``(low, high)`` pair.
        guard: An argument that fails costs only the metrics that need it.
    """
    if log_probs is None:
        raise MetricError(f"log_probs is None. {_CURE}")
    # The lengths of jagged rows stay on their device: all rows are read as one, beside their ends.
    jagged = [value for value in (log_probs, mask, *others.values()) if is_jagged_on_device(value)]
    offsets = [_row_offsets(value) for value in jagged]

    def column(value: Any) -> Any:
        return per_token(end_to_end(value) if jagged else value)

    current = column(log_probs)
    if current is None:
        return {}
    counted = None if mask is None else require_alike("mask", column(mask), "log_probs", current)
    columns = {"log_probs": current}
    for name, value in others.items():
        if value is not None:
            with guard(f"the policy/* metrics that need {name}", _CURE):
                columns[name] = require_alike(name, column(value), "log_probs", current)
    bounds = None
    # Clipping against the sampler would be a different number from the one asked for.
    if clip_epsilon is not None and (others["old_log_probs"] is None or "old_log_probs" in columns):
        with guard("policy/clip_fraction", "Pass clip_epsilon as a number or as (low, high)."):
            bounds = _log_ratio_bounds(clip_epsilon)

    parts, device = defaultdict(list), current.device
    with torch.no_grad():
        for rows, width in chunks(current.widths, device):
            if counted is None:
                chunk_mask = last_positions(current.widths[rows], width, device)
            else:
                chunk_mask = to_device(counted.tail(rows, width), device).bool()
            chunk = {
                name: torch.where(
                    chunk_mask, to_device(values.tail(rows, width), device), 0
                ).double()
                for name, values in columns.items()
            }
            for name, total in _totals(chunk, chunk_mask, bounds, offsets[0] if jagged else None):
                parts[name].append(total)
    reduced = {name: torch.stack(p) if len(p) > 1 else p[0] for name, p in parts.items()}
    if jagged:
        reduced["misaligned"] = (torch.stack(offsets) != offsets[0]).any()
    totals = HostFloats(reduced).read()
    if totals.pop("misaligned", None):
        raise MetricError(f"The jagged tensors have rows of different lengths. {_CURE}")
    if splits_rows(log_probs):
        totals.pop("kl_by_quarter", None)
    return totals


def policy_metrics(parts: Sequence[Mapping[str, Floats]]) -> Metrics:
    """``policy/*`` over all ranks' tokens. Each metric covers the ranks that have it."""

    def gathered(name: str, beside: str | None = None) -> Floats:
        return np.concatenate([part[name] for part in parts if (beside or name) in part])

    metrics = {}
    names = dict.fromkeys(name for part in parts for name in part if name not in _AUXILIARY)
    with np.errstate(all="ignore"):  # A policy that has blown up is logged as NaN or infinity.
        for name in names:
            if not (tokens := float(gathered("tokens", name).sum())):
                continue
            if name == "log_sum_weights":
                weights = np.logaddexp.reduce(gathered(name))
                squares = np.logaddexp.reduce(gathered("log_sum_squared_weights"))
                metrics["ess"] = float(np.exp(2 * weights - squares)) / tokens
            elif name == "kl_by_quarter":
                kl = gathered(name).reshape(-1, _QUARTERS).sum(0)
                counts = gathered("tokens_by_quarter", name).reshape(-1, _QUARTERS).sum(0)
                for index in np.flatnonzero(counts):
                    metrics[f"kl_to_ref_quarter_{index + 1}"] = float(kl[index] / counts[index])
            else:
                metrics[name] = float(gathered(name).sum()) / tokens
    return {f"policy/{name}": value for name, value in metrics.items()}


def _row_offsets(jagged: Any) -> torch.Tensor:
    """Where each row starts and the last one ends, once they lie end to end."""
    lengths = jagged.offsets().diff() if jagged.lengths() is None else jagged.lengths()
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def _totals(
    chunk: dict[str, torch.Tensor],
    mask: torch.Tensor,
    bounds: tuple[float, float] | None,
    offsets: torch.Tensor | None,
) -> Iterator[tuple[str, torch.Tensor]]:
    """Sums over one chunk of rows. Its values are zero outside the mask."""
    current, sampling = chunk["log_probs"], chunk.get("sampling_log_probs")
    old = chunk.get("old_log_probs")
    yield "tokens", mask.count_nonzero()
    yield "log_prob_mean", current.sum()
    if "entropy" in chunk:
        yield "entropy", chunk["entropy"].sum()
    if sampling is not None:
        log_weight = current - sampling
        yield "kl_to_sampling", _k3(log_weight).sum()
        # Weights are taken relative to the largest, so that their squares cannot overflow.
        peak = log_weight.masked_fill(~mask, -math.inf).max().nan_to_num(neginf=0.0)
        weight = torch.where(mask, (log_weight - peak).exp(), 0).reshape(-1)
        yield "log_sum_weights", weight.sum().log() + peak
        yield "log_sum_squared_weights", weight.dot(weight).log() + 2 * peak
        if old is not None:
            mismatch = old - sampling
            yield "mismatch_k1", -mismatch.sum()
            yield "mismatch_k3", _k3(mismatch).sum()
    if bounds is not None and (baseline := sampling if old is None else old) is not None:
        log_ratio = current - baseline
        yield "clip_fraction", (log_ratio.clamp(*bounds) != log_ratio).count_nonzero()
    if "ref_log_probs" in chunk:
        kl = _k3(chunk["ref_log_probs"] - current)
        yield "kl_to_ref", kl.sum()
        yield from _by_quarter(kl, mask, offsets)


def _by_quarter(
    kl: torch.Tensor, mask: torch.Tensor, offsets: torch.Tensor | None
) -> Iterator[tuple[str, torch.Tensor]]:
    """The sum of ``kl`` and the number of tokens in each quarter of the responses."""
    tokens_so_far = mask.cumsum(1, dtype=torch.int32)
    quarters = torch.arange(_QUARTERS + 1, dtype=torch.int32, device=mask.device)
    if offsets is None:
        earlier, lengths = 0, tokens_so_far[:, -1:]
    else:
        at_edges = torch.nn.functional.pad(tokens_so_far[0], (1, 0))[offsets, None]
        earlier, lengths = at_edges[:-1], at_edges.diff(dim=0)  # type: ignore[assignment]
    tokens_before = earlier + (quarters * lengths + _QUARTERS - 1) // _QUARTERS
    yield "tokens_by_quarter", tokens_before.diff().sum(0)
    if offsets is not None:
        tokens_before = torch.cat([tokens_before[:, :-1].flatten(), tokens_before[-1, -1:]])[None]
    edges = torch.searchsorted(tokens_so_far, tokens_before, right=True)
    sums = torch.segment_reduce(kl, "sum", offsets=edges, axis=1, unsafe=True)
    yield "kl_by_quarter", sums.reshape(-1, _QUARTERS).sum(0)


def _k3(log_ratio: torch.Tensor) -> torch.Tensor:
    return log_ratio.expm1().sub_(log_ratio)


def _log_ratio_bounds(clip_epsilon: Any) -> tuple[float, float]:
    low, high = clip_epsilon if np.ndim(clip_epsilon) else (clip_epsilon, clip_epsilon)
    if not (low >= 0 and high >= 0):
        raise MetricError(f"clip_epsilon is {clip_epsilon}. Pass numbers that are not negative.")
    return math.log1p(-low) if low < 1 else -math.inf, math.log1p(high)
