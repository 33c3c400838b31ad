"""Tell the runs in one table apart."""

from collections.abc import Iterator

from torchrl_obs.importers.cells import Row, as_number, is_blank
from torchrl_obs.importers.held_out import split_of
from torchrl_obs.importers.tables import columns
from torchrl_obs.importers.tables.layout import Table
from torchrl_obs.importers.tables.rollouts import holds_rollouts
from torchrl_obs.signals import candidates

Labels = tuple[str, ...]


def label_columns(table: Table) -> list[str]:
    """Those that may tell runs apart."""
    return [*_run_column(table), *_setting_columns(table)]


def find_runs(table: Table) -> dict[Labels, str]:
    """For each combination of the values in ``label_columns``, the name of its run.

    A column such as ``run`` always names runs. One such as ``seed`` or ``algorithm`` does so only
    where its values log the same at one step, since it may also change within a run.
    """
    named, steps = len(_run_column(table)), table.step_columns()
    if not (names := label_columns(table)):
        return {}
    found: dict[Labels, None] = {}
    first_at: dict[tuple[Labels, float, str | None], Labels] = {}
    differ: set[int] = set()
    for labels, row in labelled(table):
        found[labels] = None
        step = as_number(row.get(steps[0])) if len(names) > named else None
        if step is not None and not split_of(row):
            other = first_at.setdefault((labels[:named], step, _main_signal(row)), labels)
            differ.update(n for n, label in enumerate(labels) if label != other[n])
    shown = [*range(named), *sorted(differ)]
    return {labels: ",".join(labels[n] for n in shown) for labels in found} if shown else {}


def labelled(table: Table) -> Iterator[tuple[Labels, Row]]:
    """An empty cell has the label above it, as a merged cell of a spreadsheet does."""
    names, run_column = label_columns(table), _run_column(table)
    first = (
        (row[name] for row in table.first_rows if not is_blank(row.get(name))) for name in names
    )
    labels = tuple(str(next(cells, "")).strip() for cells in first)
    for row in table.rows:
        cells = [row.pop(name, None) if name in run_column else row.get(name) for name in names]
        pairs = zip(cells, labels, strict=True)
        labels = tuple(above if is_blank(cell) else str(cell).strip() for cell, above in pairs)
        yield labels, row


def _main_signal(row: Row) -> str | None:
    return next(iter(candidates(name for name, cell in row.items() if cell is not None)), None)


def _run_column(table: Table) -> list[str]:
    # W&B's table of runs has a row for each, with its last values.
    is_of_runs = "Name" in table.filled and "State" in table.filled
    return columns.called([*columns.RUN, "name"] if is_of_runs else columns.RUN, table.filled)[:1]


def _setting_columns(table: Table) -> list[str]:
    if holds_rollouts(table) or not table.step_columns():
        return []
    # Beside a value or a duration, a name is that of a metric or a phase.
    name = [] if table.column(["value", "duration_s", "state"]) else ["name"]
    return columns.called([*columns.SETTING, *name], table.filled)
