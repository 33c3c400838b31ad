"""The rows of a table that is one JSON value, as scripts, pandas and TensorBoard write it."""

import re
from collections.abc import Callable
from typing import Any

from torchrl_obs.importers.base import Source
from torchrl_obs.importers.cells import Row
from torchrl_obs.importers.tables import columns
from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.signals import is_evaluation

_OBJECTS = re.compile(r'\s*\[\s*\{\s*"')
_CHART = re.compile(r"\s*\[\s*\[\s*1[0-9]{9}[0-9.]*,\s*[0-9]+,[^,\]]*\]")
_CHART_COLUMNS = ("wall_time", "step", "value")
_HOLDS_COLUMNS = re.compile(r'":\s*(\[|\{\s*"[0-9]+"\s*:)')
_KNOWN_WORD = re.compile(r'"[^"]{0,40}(reward|loss)|"steps?"', re.IGNORECASE)


def is_list(source: Source) -> bool:
    return bool(_OBJECTS.match(source.text) or _CHART.match(source.text))


def is_object_of_columns(source: Source) -> bool:
    text = source.text
    is_object = source.path.suffix.lower() == ".json" and text.lstrip().startswith("{")
    return is_object and bool(_HOLDS_COLUMNS.search(text) and _KNOWN_WORD.search(text))


def rows_in(document: Any, name: str, report: Callable[[str], None]) -> list[Row]:
    """
    >>> rows_in({"step": [1, 2], "reward": [0, 1]}, "log.json", print)
    [{'step': 1, 'reward': 0}, {'step': 2, 'reward': 1}]
    """
    if _is_list_of(list, document):
        return _zipped(_CHART_COLUMNS, document, name)
    if not isinstance(document, dict):
        return objects_in(document, name)
    step = columns.first_called(columns.STEP, document)
    if step and not isinstance(document[step], list | dict):
        return [document]
    if _is_list_of(str, document.get("columns")) and _is_list_of(list, document.get("data")):
        return _zipped(document["columns"], document["data"], name)
    if lists := {key: value for key, value in document.items() if _is_list_of(dict, value)}:
        return _of_named_lists(lists)
    if all(isinstance(v, dict) and all(map(str.isdecimal, v)) for v in document.values()):
        by_index: dict[str, Row] = {}
        for key, cells in document.items():
            for index, cell in cells.items():
                by_index.setdefault(index, {})[key] = cell
        return list(by_index.values())
    lists = {key: value for key, value in document.items() if isinstance(value, list) and value}
    length = len(lists[step]) if step in lists else max(map(len, lists.values()), default=0)
    for key in [key for key in lists if len(lists[key]) != length]:
        report(f"Skipped {key}: it has {len(lists.pop(key))} values for {length} steps.")
    return _zipped(lists, zip(*lists.values(), strict=True), name)


def objects_in(rows: Any, name: str) -> list[Row]:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise RecordingError(f"{name} is not a list of objects.")
    return rows


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(v, kind) for v in value)


def _zipped(names: Any, rows: Any, name: str) -> list[Row]:
    try:
        return [dict(zip(names, row, strict=True)) for row in rows]
    except ValueError:
        raise RecordingError(f"The rows of {name} do not all have {len(names)} values.") from None


def _of_named_lists(lists: dict[str, list[Row]]) -> list[Row]:
    """Each list is a run, but for the evaluations of a single one."""
    is_one_run = sum(not is_evaluation(key) for key in lists) < 2
    rows = []
    for key in sorted(lists, key=is_evaluation):
        added = {"split": "eval"} if is_evaluation(key) else {}
        rows += [row | added | ({} if is_one_run else {"run": key}) for row in lists[key]]
    return rows
