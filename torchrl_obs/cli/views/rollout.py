"""One rollout: its numbers, then its conversation."""

import re
from typing import Any

from torchrl_obs.cli.screen import Cell, Screen, Styled
from torchrl_obs.cli.views.cells import as_text
from torchrl_obs.run.rollouts.conversation import conversation
from torchrl_obs.text import printable, shorten

_CHARACTERS = 600
_HEADLINE = {
    "step": "step",
    "reward": "reward_total",
    "advantage": "advantage",
    "length": "completion_len",
}
_ORIGIN = {"group": "group_id", "policy version": "policy_version"}
_STYLES = {"system": "dim", "thinking": "italic dim", "tool call": "magenta", "metadata": "dim"}


def print_rollout(
    screen: Screen, title: str, rollout: dict[str, Any], full: bool, sought: str | None = None
) -> None:
    """Long text is shortened unless ``full``, around ``sought`` where it holds that."""
    mark = f"(?i){re.escape(printable(sought))}" if sought else ""

    def listed(values: dict[str, Any]) -> str:
        return ", ".join(f"{k} {screen.styled(v).text}" for k, v in values.items() if v is not None)

    def passage(label: str, text: str) -> tuple[str, Cell]:
        shown = printable(text) if full else _excerpt(printable(text), mark)
        return label, Styled(shown, _STYLES.get(label, ""), mark, "black on yellow")

    facts = listed({label: rollout[key] for label, key in _HEADLINE.items()})
    screen.heading(f"{title}: {facts}{', truncated' if rollout['truncated'] else ''}")
    fields = [passage(label, as_text(content)) for label, content in conversation(rollout)]
    if not fields:
        cause = "was left out of the recording" if rollout["text_left_out"] else "was not logged"
        fields.append(("text", Styled(f"Its text {cause}.", "yellow")))
    fields.append(("components", listed(rollout["reward_components"] or {}) or None))
    fields.append(("origin", listed({k: rollout[key] for k, key in _ORIGIN.items()}) or None))
    if rollout["metadata"]:
        fields.append(passage("metadata", as_text(rollout["metadata"])))
    screen.fields(fields)


def _excerpt(text: str, mark: str) -> str:
    if len(text) <= _CHARACTERS + 100:  # Or the notice would be longer than what it saves.
        return text
    if not (match := mark and re.search(mark, text)):
        return shorten(text, _CHARACTERS)
    before, after = (shorten(side, _CHARACTERS // 2) for side in re.split(mark, text, maxsplit=1))
    return before + match[0] + after
