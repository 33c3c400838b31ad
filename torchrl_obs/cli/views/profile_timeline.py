"""A profile's timeline on the screen: who is slow, and where the time went."""

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.formats import counted
from torchrl_obs.profile.timeline.findings import notable_stages, stragglers, without_stragglers
from torchrl_obs.profile.timeline.rows import Stage
from torchrl_obs.profile.timeline.timeline import Timeline

# In a terminal. A pipe gets every rank and stage.
_STRAGGLERS, _RANKS, _STAGES, _NAME_LENGTH = 6, 16, 16, 90


def print_timeline(screen: Screen, timeline: Timeline, top: int) -> None:
    formats = ", ".join(sorted({file.format for file in timeline.files}))
    files, lanes = counted(len(timeline.files), "file"), counted(len(timeline.lanes), "lane")
    screen.heading(f"{formats}: {files}, {lanes}")
    sentences = stragglers(timeline.stage_rows, screen.duration)
    for sentence in sentences[:_STRAGGLERS]:
        screen.line(Styled(sentence, "yellow"))
    if not sentences and (verdict := without_stragglers(timeline.rank_rows)):
        screen.line(verdict)
    for note in timeline.notes:
        screen.note(note)
    _print_ranks(screen, timeline)
    _print_stages(screen, timeline.stage_rows)
    if len(timeline.captures) > len(timeline.lanes):
        screen.note("A stage's times are means over the captures that have it.")
    if operators := timeline.top_operators(top):
        screen.heading("Top operators, over all ranks (ms)")
        screen.table(
            ["~name", "kind", ">self", ">total", ">calls"],
            [
                [_name(screen, row.name), row.kind, row.self_ms, row.total_ms, row.calls]
                for row in operators
            ],
        )


def _print_ranks(screen: Screen, timeline: Timeline) -> None:
    rows = shown = timeline.rank_rows
    if screen.width and len(rows) > _RANKS:
        busiest = sorted(rows, key=lambda row: (row.waiting_ms or 0) - row.duration_ms)[:_RANKS]
        shown = [row for row in rows if row in busiest]
    screen.heading("Time of each rank (ms)")
    screen.table(["~role", ">rank", ">duration", ">compute", ">comm", ">waiting", ">idle"], shown)
    if len(shown) < len(rows):
        screen.note(f"The busiest of {len(rows):,} lanes. The page and --analysis have all.")


def _print_stages(screen: Screen, stages: list[Stage]) -> None:
    shown = notable_stages(stages, _STAGES) if screen.width else stages
    screen.heading("Slowest rank of each stage, by its own time: duration less waiting (ms)")
    screen.table(
        ["~role", "~stage", ">duration", ">slowest", ">own", ">others", "lag"],
        [_stage_cells(screen, stage) for stage in shown],
    )
    if len(shown) < len(stages):
        screen.note(f"The longest of {len(stages):,} stages. --analysis has all.")


def _stage_cells(screen: Screen, stage: Stage) -> list[Cell]:
    lag = None
    if stage.cause and stage.lag_ms:
        how = "late" if stage.cause == "late" else "slower"
        lag = Styled(f"{screen.number(stage.lag_ms)} {how}", "yellow")
    name = "(all)" if stage.stage == stage.role else _name(screen, stage.stage)
    times = [stage.duration_ms, stage.slowest_rank, stage.busy_ms, stage.others_busy_ms]
    return [stage.role, name, *times, lag]


def _name(screen: Screen, name: str) -> str:
    return f"{name[:_NAME_LENGTH]}…" if screen.width and len(name) > _NAME_LENGTH else name
