"""What the Torch Profiler captured during one step."""

from pathlib import Path

from torchrl_obs.recording import profiles
from torchrl_obs.web.catalog.store import Store
from torchrl_obs.web.errors import PageError
from torchrl_obs.web.profile import timeline_page
from torchrl_obs.web.registry import Page, page
from torchrl_obs.web.visit import Visit

_MOST_KEPT = 4


@page("profile")
def profile_page(visit: Visit) -> Page:
    run, step = visit.run, visit.integer("step")
    if step is None:
        raise PageError("The address names no step.")
    folder = visit.catalog.inside(profiles.capture_folder(run.run.path, step))
    if not (traces := profiles.traces(run.run.path, step)):
        cure = f"Capture one with profile_steps=[{step}], or in a recipe profile.steps=[{step}]."
        raise PageError(f"Step {step} has no profile. {cure}", 404)
    parsed = run.kept("profiles", lambda: Store(_MOST_KEPT))
    values = parsed.get(_stamp(visit, folder), lambda: timeline_page(folder)).values
    steps = profiles.captured_steps(run.run.path)
    place = steps.index(step)
    return Page(
        "profile.html",
        {
            **values,
            "step": step,
            "earlier_step": steps[place - 1] if place else None,
            "later_step": next(iter(steps[place + 1 :]), None),
            "of_attempt": _other_attempt(visit, step, traces),
        },
    )


def _stamp(visit: Visit, folder: Path) -> tuple[object, ...]:
    """What changes with the folder's files, all of which may be read."""
    stamps = []
    for path in sorted(folder.rglob("[!.]*")):
        if visit.catalog.inside(path).is_symlink() and path.is_dir():
            raise PageError(f"{path.name} is a link to a folder, which is not followed.", 404)
        status = path.lstat()
        stamps.append((path, status.st_size, status.st_mtime_ns))
    return tuple(stamps)


def _other_attempt(visit: Visit, step: int, traces: list[Path]) -> int | None:
    """The attempt that took this capture, unless it is the one whose step is in view."""
    run, began = visit.run.run, profiles.began(traces[0])
    if began is None:
        return None
    before = [a.number for a in run.all_attempts() if a.lead.info.started <= began]
    if not before:
        return None
    in_view = {attempt.number: attempt for attempt in run.attempts()}
    is_replaced = any(a.replaces_from <= step for n, a in in_view.items() if n > before[-1])
    return before[-1] if is_replaced or before[-1] not in in_view else None
