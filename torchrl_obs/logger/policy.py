"""``policy/*``: entropy, KL and importance weights over response tokens."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from torchrl_obs.guard import Guard, MetricError
from torchrl_obs.logger.batch.column import chunks, last_positions, per_token, require_alike
from torchrl_obs.logger.tensors import Floats, Metrics, to_host

_QUARTERS = 4
_CURE = "Pass tensors of one shape, or lists with a tensor for each response."


def policy_metrics(
    log_probs: Any, mask: Any, others: Mapping[str, Any], clip_epsilon: Any, guard: Guard
) -> Metrics:
    """Each ``policy/*`` metric that its arguments were given for, without the prefix.

    Args:
        log_probs: The current policy's log-probability of each token.
        mask: True on response tokens.
        others: The other per-token arguments of ``log_policy``, by name.
        clip_epsilon: A number or a ``(low, high)`` pair.
        guard: An argument that fails costs only the metrics that need it.
    """
    if log_probs is None:
        raise MetricError(f"log_probs is None. {_CURE}")
    current = per_token(log_probs)
    if current is None:
        return {}
    counted = None if mask is None else require_alike("mask", per_token(mask), "log_probs", current)
    columns = {"log_probs": current}
    for name, value in others.items():
        if value is not None:
            with guard(f"the policy/* metrics that need {name}", _CURE):
                columns[name] = require_alike(name, per_token(value), "log_probs", current)
    bounds = None
    # Clipping against the sampler would be a different number from the one asked for.
    if clip_epsilon is not None and (others["old_log_probs"] is None or "old_log_probs" in columns):
        with guard("policy/clip_fraction", "Pass clip_epsilon as a number or as (low, high)."):
            bounds = _log_ratio_bounds(clip_epsilon)

    parts = defaultdict(list)
    with torch.no_grad():
        for rows, width in chunks(current.widths):
            if counted is None:
                chunk_mask = last_positions(current.widths[rows], width, current.device)
            else:
                chunk_mask = counted.tail(rows, width).to(current.device).bool()
            chunk = {
                name: torch.where(
                    chunk_mask, column.tail(rows, width).to(current.device), 0
                ).double()
                for name, column in columns.items()
            }
            for name, total in _totals(chunk, chunk_mask, bounds):
                parts[name].append(total)
    return _finish(to_host({name: torch.stack(totals) for name, totals in parts.items()}))


def _totals(
    chunk: dict[str, torch.Tensor], mask: torch.Tensor, bounds: tuple[float, float] | None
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
        yield from _by_quarter(kl, mask)


def _by_quarter(kl: torch.Tensor, mask: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """The sum of ``kl`` and the number of tokens in each quarter of the responses."""
    tokens_so_far = mask.cumsum(1, dtype=torch.int32)
    quarters = torch.arange(_QUARTERS + 1, dtype=torch.int32, device=mask.device)
    tokens_before = (quarters * tokens_so_far[:, -1:] + _QUARTERS - 1) // _QUARTERS
    edges = torch.searchsorted(tokens_so_far, tokens_before, right=True)
    sums = torch.segment_reduce(kl, "sum", offsets=edges, axis=1, unsafe=True)
    yield "kl_by_quarter", sums.sum(0)
    yield "tokens_by_quarter", tokens_before.diff().sum(0)


def _finish(totals: dict[str, Floats]) -> Metrics:
    tokens = float(totals.pop("tokens").sum())
    if not tokens:
        return {}
    metrics = {}
    with np.errstate(all="ignore"):  # A policy that has blown up is logged as NaN or infinity.
        if "log_sum_weights" in totals:
            weights = np.logaddexp.reduce(totals.pop("log_sum_weights"))
            squares = np.logaddexp.reduce(totals.pop("log_sum_squared_weights"))
            metrics["ess"] = float(np.exp(2 * weights - squares)) / tokens
        if "kl_by_quarter" in totals:
            kl = totals.pop("kl_by_quarter").reshape(-1, _QUARTERS).sum(0)
            counts = totals.pop("tokens_by_quarter").reshape(-1, _QUARTERS).sum(0)
            for quarter in np.flatnonzero(counts):
                metrics[f"kl_to_ref_quarter_{quarter + 1}"] = float(kl[quarter] / counts[quarter])
        return {name: float(parts.sum()) / tokens for name, parts in totals.items()} | metrics


def _k3(log_ratio: torch.Tensor) -> torch.Tensor:
    return log_ratio.expm1().sub_(log_ratio)


def _log_ratio_bounds(clip_epsilon: Any) -> tuple[float, float]:
    low, high = clip_epsilon if np.ndim(clip_epsilon) else (clip_epsilon, clip_epsilon)
    if not (low >= 0 and high >= 0):
        raise MetricError(f"clip_epsilon is {clip_epsilon}. Pass numbers that are not negative.")
    return math.log1p(-low) if low < 1 else -math.inf, math.log1p(high)
