"""``check_profiles``: run every registered check on the files that it is for."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import torchrl_obs.profile.experts.dumps
import torchrl_obs.profile.memory.reading
import torchrl_obs.profile.timeline.formats  # noqa: F401  These register their checks.
from torchrl_obs.profile import verl_log
from torchrl_obs.profile.files import as_root, walk
from torchrl_obs.profile.parallel import Failure, Where, map_files
from torchrl_obs.profile.problems import Problem, ProfileError, describe, problem
from torchrl_obs.profile.registry import CHECKS, Check
from torchrl_obs.profile.report import Entry, Report


def check_profiles(
    folder: str | os.PathLike[str],
    *,
    keywords: str | Sequence[str] = verl_log.KEYWORDS,
    **where: Unpack[Where],
) -> Report:
    """Validate the dumps, summary events and verl logs in and below ``folder``, or one file.

    Args:
        keywords: What a verl log must contain.
        where: ``workers`` or ``ray``, to say where the files are read.

    Raises:
        ProfileError: There is nothing to check.
    """
    root = as_root(folder)
    # A log that was named is checked even if it shows no sign of verl.
    is_log = verl_log.is_verl_log if root.is_dir() else verl_log.is_log
    wanted = [keywords] if isinstance(keywords, str) else keywords
    log_check = Check(verl_log.FORMAT, is_log, partial(verl_log.check_log, keywords=wanted))
    checks = [log_check if check.run is verl_log.check_log else check for check in CHECKS]
    unlisted: list[Problem] = []
    jobs = [
        (path, fitting)
        for path in walk(root, unlisted)
        if (fitting := [check for check in checks if check.matches(path)])
    ]
    if not jobs and not unlisted:
        formats = ", ".join(sorted({check.format for check in checks}))
        raise ProfileError(f"{root} holds nothing that `profile check` knows: {formats}.")
    entries = [Entry(path, "folder", [message]) for path, message in unlisted]
    for (path, fitting), found in zip(jobs, map_files(_run, jobs, **where), strict=True):
        messages = [found.message] if isinstance(found, Failure) else found
        entries.append(Entry(problem(root, path, "").path, fitting[0].format, messages))
    return Report("Check", "file", root, entries)


def _run(job: tuple[Path, list[Check]]) -> list[str]:
    path, checks = job
    messages: list[str] = []
    for check in checks:
        try:
            messages.extend(check.run(path))
        except Exception as error:  # noqa: BLE001  What a check raises is one more problem.
            messages.append(describe(error))
    return list(dict.fromkeys(messages))
