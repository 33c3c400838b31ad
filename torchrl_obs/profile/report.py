"""``Report``: what ``check`` found in each file, or what ``preprocess`` did with each capture."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

from torchrl_obs.profile.problems import Problem
from torchrl_obs.profile.registry import view
from torchrl_obs.run.strict_json import to_json
from torchrl_obs.text import printable

if TYPE_CHECKING:
    import pyarrow as pa


class Entry(NamedTuple):
    """``kind`` is the format of a file, or what became of a capture."""

    path: str
    kind: str
    problems: list[str]


@dataclass(frozen=True)
class Report:
    """An entry for each file that was checked, or for each capture that was found."""

    heading: str
    noun: str
    root: Path
    entries: list[Entry]

    @property
    def problems(self) -> list[Problem]:
        return [Problem(path, message) for path, _, found in self.entries for message in found]

    @property
    def table(self) -> "pa.Table":
        """``path``, ``kind`` and the list ``problems``."""
        import pyarrow as pa

        types = (pa.string(), pa.string(), pa.list_(pa.string()))
        rows = [entry._asdict() | {"path": printable(entry.path)} for entry in self.entries]
        return pa.Table.from_pylist(rows, pa.schema(zip(Entry._fields, types, strict=True)))

    def kinds(self) -> list[tuple[str, int, int]]:
        """Each kind, with how many entries it has and how many of those have problems."""
        unsound = Counter(entry.kind for entry in self.entries if entry.problems)
        totals = Counter(entry.kind for entry in self.entries)
        return [(kind, total, unsound[kind]) for kind, total in sorted(totals.items())]


@view("check", ".json")
@view("preprocess", ".json")
def write_json(report: Report, file: BinaryIO) -> None:
    document = {
        "ok": not report.problems,
        "problems": [problem._asdict() for problem in report.problems],
        "entries": [{"path": entry.path, "kind": entry.kind} for entry in report.entries],
    }
    file.write(f"{to_json(document, indent=2)}\n".encode())
