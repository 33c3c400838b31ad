"""From event files to the curves, attempts and config of a run."""

import html
import math
import struct
from array import array
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from torchrl_obs.importers.json_files import parsed
from torchrl_obs.importers.log import Log, Points
from torchrl_obs.importers.stretches import Stretches
from torchrl_obs.importers.tensorboard.records import records
from torchrl_obs.recording.values import MAX_METRIC_NAMES

_CONFIG_TAGS = ("args/text_summary", "config/text_summary")
# Transformers logs it once, when training has ended.
_FINAL_TAG = "train/train_loss"
# For each type of tensor, the field that lists its values, and their layout when packed instead.
_NUMBERS = {
    types_pb2.DT_FLOAT: ("float_val", "<f"),
    types_pb2.DT_DOUBLE: ("double_val", "<d"),
    types_pb2.DT_INT32: ("int_val", "<i"),
    types_pb2.DT_INT64: ("int64_val", "<q"),
    types_pb2.DT_BOOL: ("bool_val", "<?"),
}


def read_events(paths: list[Path]) -> Log:
    reader = _Reader()
    for path in sorted(paths, key=_start_time):
        reader.read(path)
    return reader.log


class _Reader:
    def __init__(self) -> None:
        self.log = Log()
        self._stretches = Stretches(self.log)
        self._curves: dict[str, array[float]] = {}  # Step, value and time, end to end.
        self._config: dict[str, Any] | None = None
        self._plugins: dict[str, str] = {}

    def read(self, path: Path) -> None:
        curves, parse = self._curves, Event.FromString
        for payload in records(path, self.log.report):
            try:
                event = parse(payload)
            except DecodeError:
                self.log.report(f"Skipped records of {path} that are not events.")
                continue
            step, time, values = event.step, event.wall_time, event.summary.value
            if not values and event.session_log.status == SessionLog.START:
                self._end_stretch(path)
                self._stretches.restart(step)
            for value in values:
                number = value.simple_value
                if not number and not value.HasField("simple_value"):
                    number = self._from_tensor(value, path)
                    if number is None:
                        continue
                tag = value.tag
                if tag not in curves:
                    if len(curves) > MAX_METRIC_NAMES:  # The log refuses them now, not at the end.
                        self._end_stretch(path)
                    curves[tag] = array("d")
                curves[tag].fromlist([step, number, time])
        self._end_stretch(path)

    def _from_tensor(self, value: Any, path: Path) -> float | None:
        tag, tensor = value.tag, value.tensor
        if tensor.dtype in (types_pb2.DT_INVALID, types_pb2.DT_STRING):
            if tag in _CONFIG_TAGS and tensor.string_val:
                self._config = _config(tensor.string_val[0]) or self._config
            return None
        if tag not in self._plugins:  # Writers may name the plugin only at a tag's first value.
            self._plugins[tag] = value.metadata.plugin_data.plugin_name
        if self._plugins[tag] not in ("scalars", ""):
            return None
        number = _only_number(tensor)
        if number is None and self._plugins[tag]:
            self.log.report(f"Skipped values of {tag} in {path} that are not one plain number.")
        return number

    def _end_stretch(self, path: Path) -> None:
        curves = {tag: _points(packed) for tag, packed in self._curves.items()}
        self._curves.clear()
        self._stretches.add(curves, str(path))
        if self._config and curves:
            self.log.set_config(self._config)
            self._config = None
        if _FINAL_TAG in curves:
            self.log.end("finished")


def _start_time(path: Path) -> float:
    """Names sort by host and process within a second, and copies get other names."""
    try:
        time = Event.FromString(next(records(path, lambda problem: None), b"")).wall_time
    except DecodeError:
        return math.inf
    return float(time) if time > 0 else math.inf


def _only_number(tensor: Any) -> float | None:
    if tensor.dtype not in _NUMBERS:
        return None
    if tensor.HasField("tensor_shape") and any(dim.size != 1 for dim in tensor.tensor_shape.dim):
        return None
    field, layout = _NUMBERS[tensor.dtype]
    if len(listed := getattr(tensor, field)) == 1:
        return float(listed[0])
    packed = tensor.tensor_content
    return struct.unpack(layout, packed)[0] if len(packed) == struct.calcsize(layout) else None


def _points(packed: "array[float]") -> Points:
    steps, values, times = np.frombuffer(packed).reshape(-1, 3).T
    return Points(steps.clip(-1, 2**62).astype(np.int64), values, times)


def _config(markup: bytes) -> dict[str, Any] | None:
    """``None`` for any other text under the same name."""
    text = markup.decode(errors="replace")
    if text.startswith("<pre>"):
        text = html.unescape(text.removeprefix("<pre>").removesuffix("</pre>"))
    config = parsed(text)
    return config if isinstance(config, dict) else None
