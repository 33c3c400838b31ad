"""Tell response tokens from prompt and padding."""

import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from torchrl_obs.guard import MetricError
from torchrl_obs.logger.batch.column import ABSENT, Column, chunks, last_positions
from torchrl_obs.logger.batch.keys import BatchKeys, Reduction
from torchrl_obs.logger.batch.layout import Batch
from torchrl_obs.logger.tensors import to_device

NO_MASK = (
    "The responses may be padded, and no mask shows where they are. Add an attention mask with the "
    "prompt or response tokens, or name a mask with set_keys(assistant_mask=...)."
)


class Responses:
    """The response of each row of a batch.

    Each row is read by the first of these that it has: response tokens with no padding, the
    attention mask past the prompt, the assistant mask's last span.

    Attributes:
        hidden: Rows that have tokens, but no way to tell their response from their padding.
    """

    def __init__(self, batch: Batch, keys: BatchKeys) -> None:
        self._batch, self._keys = batch, keys
        tokens = batch.column(keys.response_tokens)
        padded = np.array(batch.labels(keys.padded) or [None] * batch.size, dtype=float)
        undeclared = np.isnan(padded)
        width = self._response_width = self._widths(tokens)
        has_tokens = width != ABSENT
        if tokens and tokens.dense and (padded == 0).all() and self._was_padded_later():
            # Unpadded rows that were padded afterwards, on a side that nothing records.
            self._by_attention = self._by_assistant = np.zeros(batch.size, bool)
            self.hidden, self._reach = has_tokens, np.full(batch.size, ABSENT)
            return
        unpadded = has_tokens & ((padded == 0) | undeclared & bool(tokens and tokens.nested))

        self._by_attention = self._by_assistant = self.hidden = np.zeros(batch.size, bool)
        # How many positions at the end of each row can belong to its response.
        self._reach = width
        if unpadded.all():
            return
        prompt, full = self._prompt_width, self._widths(self._attention)
        assistant = self._widths(self._assistant)
        lines_up = np.where(
            has_tokens,
            (full == width) | np.where(prompt == ABSENT, full > width, full == prompt + width),
            (prompt != ABSENT) & (full >= prompt),
        )
        self._by_attention = ~unpadded & lines_up
        self._by_assistant = ~unpadded & ~lines_up & (assistant != ABSENT)
        masked = self._by_attention | self._by_assistant
        # Rows that are stored one by one have no need of padding.
        if tokens and (open_rows := has_tokens & undeclared & ~masked).any():
            unpadded |= open_rows & (not tokens.cut_from_dense())
        self.hidden = ~unpadded & ~masked & (has_tokens | (full != ABSENT))
        self._reach = np.select(
            [self._by_assistant, self._by_attention & ~has_tokens, self.hidden],
            [assistant, full - prompt, ABSENT],
            width,
        )

    def lengths(self) -> torch.Tensor | None:
        """The number of response tokens in each row. NaN where that is unknown."""
        unknown = self._reach == ABSENT
        if unknown.all():
            return None
        if not (self._by_attention.any() or self._by_assistant.any()):
            return torch.from_numpy(np.where(unknown, math.nan, self._reach))
        masks = self._attention if self._by_attention.any() else self._assistant
        assert masks is not None
        counts = [
            self._mask(rows, self._reach[rows], width, masks.device).count_nonzero(1)
            for rows, width in chunks(self._reach, masks.device)
        ]
        missing = to_device(unknown, masks.device)
        return torch.cat(counts).double().masked_fill(missing, math.nan)

    def reduce(self, values: Column, reduction: Reduction | None, from_kl: bool) -> torch.Tensor:
        """One number per row, from values that are per row or per token.

        With no ``reduction``, a row that is zero except on its last response token is that value,
        and any other row is its mean over the response. Values ``from_kl`` transforms cover a
        history that was tokenized again. Where that gave other tokens, its end is the response.
        """
        if values.widths.max() <= 1:
            return values.scalars()
        per_token = values.widths > 1
        misfits = self._misfits(values, per_token)
        if misfits.any() and not from_kl:
            row = int(misfits.argmax())
            raise MetricError(
                f"Row {row} holds {values.widths[row]} values. Pass one per rollout, one per "
                "response token, or one per token of the whole sequence, padded as the tokens are."
            )
        reach = np.where(per_token & (self._reach != ABSENT), self._reach, values.widths)
        reduced = []
        for rows, width in chunks(reach, values.device):
            mask = self._mask(rows, reach[rows], width, values.device, per_token[rows])
            if misfits[rows].any():
                held = last_positions(values.widths[rows], width, values.device)
                moved = to_device(misfits[rows], values.device)[:, None]
                mask = torch.where(moved, mask.sort(1).values & held, mask)
            reduced.append(_reduce_rows(values.tail(rows, width), mask, reduction))
        return torch.cat(reduced)

    def _misfits(self, values: Column, per_token: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Rows whose number of values matches neither their response nor their sequence."""
        if (per_token & self.hidden).any():
            raise MetricError(NO_MASK)
        width, response, prompt = values.widths, self._response_width, self._prompt_width
        full = np.maximum(self._widths(self._attention), self._widths(self._assistant))
        full = np.where((full == ABSENT) & (prompt != ABSENT), prompt + response, full)
        fits = (self._reach == ABSENT) | (width == full)
        fits |= width == np.where(response == ABSENT, self._reach, response)
        fits |= (full == ABSENT) & (width > response) & (not values.dense)
        return per_token & ~fits  # type: ignore[no-any-return]

    def _mask(
        self,
        rows: slice,
        reach: NDArray[np.int64],
        width: int,
        device: torch.device,
        per_token: NDArray[np.bool_] | bool = True,
    ) -> torch.Tensor:
        mask = last_positions(reach, width, device)
        for chosen, column, find_response in (
            (self._by_attention[rows] & per_token, "_attention", torch.Tensor.bool),
            (self._by_assistant[rows] & per_token, "_assistant", _last_span),
        ):
            if chosen.any():
                found = find_response(to_device(getattr(self, column).tail(rows, width), device))
                mask &= found | ~to_device(chosen, device)[:, None]
        return mask

    def _was_padded_later(self) -> bool:
        if self._attention is None:
            return False
        prompt = self._prompt_width[0]
        grew = prompt != ABSENT and prompt + self._response_width[0] > self._attention.widths[0]
        return bool(grew or not self._attention.whole().all())

    def _widths(self, column: Column | None) -> NDArray[np.int64]:
        return np.full(self._batch.size, ABSENT) if column is None else column.widths

    @cached_property
    def _prompt_width(self) -> NDArray[np.int64]:
        return self._widths(self._batch.column(self._keys.prompt_tokens))

    @cached_property
    def _attention(self) -> Column | None:
        return self._batch.column(self._keys.attention_mask)

    @cached_property
    def _assistant(self) -> Column | None:
        return self._batch.column(self._keys.assistant_mask)


def layout_is_on_device(batch: Batch, keys: BatchKeys) -> bool:
    """Whether it takes values from a device to tell how the responses are laid out."""
    return batch.is_on_device(keys.padded) or (
        batch.is_dense(keys.response_tokens)
        and batch.is_on_device(keys.attention_mask)
        and set(batch.labels(keys.padded) or ()) == {False}
    )


def _last_span(mask: torch.Tensor) -> torch.Tensor:
    mask = mask.bool()
    starts = mask & ~torch.nn.functional.pad(mask[:, :-1], (1, 0))
    span = starts.cumsum(1, dtype=torch.int32)
    return mask & (span == span[:, -1:])


def _reduce_rows(
    values: torch.Tensor, mask: torch.Tensor, reduction: Reduction | None
) -> torch.Tensor:
    values = torch.where(mask, values, 0).double()
    count = mask.count_nonzero(1)
    last_position = mask.shape[1] - 1 - mask.flip(1).max(1, keepdim=True).indices
    last = values.gather(1, last_position)[:, 0]
    if reduction == "sum":
        result = values.sum(1)
    elif reduction == "last":
        result = last
    else:
        # Measured from the last value, so that a repeated reward comes back exactly.
        result = last + torch.where(mask, values - last[:, None], 0).sum(1) / count
        if reduction is None:
            result = torch.where(values.count_nonzero(1) == (last != 0), last, result)
    return result.masked_fill(count == 0, math.nan)
