"""Which metrics of a run mean the reward, the KL, the entropy and so on."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import filter as matching
from functools import lru_cache

from torchrl_obs.signals.table import LOOKALIKES, REWARD_COMPONENTS, SPELLINGS, WORDS, Spelling

__all__ = [
    "COMPONENT_PREFIX",
    "SPELLINGS",
    "Spelling",
    "candidates",
    "is_evaluation",
    "is_training_reward",
]

COMPONENT_PREFIX = "reward/"

_PREFIX = re.compile(r"^(train/|ray/tune/)")
_LEARNER = re.compile(r"^(info/learner|learners)/(?!__all_modules__)[^/]+/(learner_stats/)?")
_WORD = re.compile(r"[a-z]+|[0-9]+")
_EVALUATION = re.compile(
    r"(?<![a-z])(eval(s|uat[a-z]+)?|val(id(at[a-z]+)?)?|test(ing)?|(held|hold)[ _-]?out)(?![a-z])"
    r"|(?<![^/])(dev|benchmarks?)(?![^/])"
)
# TRL names these after the user's functions, such as unit_test or valid_json.
_REWARD_FUNCTION = re.compile(r"(train/)?rewards/[^/]+/(mean|std)")
_FILLERS = {"mean", "avg", "average", "train", "training"}
# Under these, a name is about something other than the policy and its whole reward.
_OTHER_SUBJECTS = {"critic", "value", "vf", "ref", "reward", "rewards", "rm", "sft", "components"}
_OTHER_SUBJECTS |= {"time", "timing", "timers", "profiling", "system", "config", "best", "final"}
_OTHER_SUBJECTS |= {"duration", "latency", "min", "max", "std", "baseline", "mismatch"}
_OTHER_SUBJECTS |= {"reference", "teacher", "moe", "router"}


def candidates(names: Iterable[str]) -> Mapping[str, list[Spelling]]:
    """For each signal, the metrics among ``names`` that can stand for it, best first.

    >>> found = candidates(["batch/reward_mean", "Train/Reward", "actor/ppo_kl", "epoch"])
    >>> {signal: [metric.name for metric in metrics] for signal, metrics in found.items()}
    {'reward_mean': ['Train/Reward', 'batch/reward_mean'], 'kl_to_old': ['actor/ppo_kl']}
    """
    return _candidates(frozenset(names))


def is_evaluation(name: str) -> bool:
    """Whether a word of this name says that it is about held-out data."""
    name = name.lower()
    return bool(_EVALUATION.search(name)) and not _REWARD_FUNCTION.fullmatch(name)


@lru_cache(maxsize=1 << 14)
def is_training_reward(name: str) -> bool:
    """Whether a metric may stand for ``reward_mean``. It is quick enough for a training loop."""
    key = _key(name)
    return key in SPELLINGS["reward_mean"] or ("reward_mean", key) in _by_words({key})


def _key(name: str) -> str:
    return _LEARNER.sub("learner/", _PREFIX.sub("", name.strip().lower()))


@lru_cache(maxsize=64)
def _candidates(names: frozenset[str]) -> dict[str, list[Spelling]]:
    logged_as = defaultdict(list)
    for name in sorted(names):
        logged_as[_key(name)].append(name)
    unknown = logged_as.keys() - LOOKALIKES
    found: dict[str, list[Spelling]] = {signal: [] for signal in SPELLINGS}
    taken = set()
    for signal, spelling, key in _spelled(logged_as):
        unknown.discard(key)
        is_given = not spelling.given or not logged_as.keys().isdisjoint(spelling.given)
        if is_given and logged_as.keys().isdisjoint(spelling.unless) and (signal, key) not in taken:
            taken.add((signal, key))
            found[signal] += [spelling._replace(name=name) for name in logged_as[key]]
    for signal, key in [*_by_words(unknown), *_components(unknown)]:
        found.setdefault(signal, []).extend(map(Spelling, logged_as[key]))
    return {signal: metrics for signal, metrics in found.items() if metrics}


def _spelled(keys: Mapping[str, object]) -> Iterator[tuple[str, Spelling, str]]:
    for signal, spellings in SPELLINGS.items():
        is_listed = any(getattr(entry, "name", entry) == signal for entry in spellings)
        for entry in spellings if is_listed else (*spellings, signal):
            spelling = Spelling(entry) if isinstance(entry, str) else entry
            if "*" in spelling.name:
                fitting = matching(keys, spelling.name)
                fitting = [k for k in fitting if is_evaluation(k) == (signal == "eval_reward")]
                yield from ((signal, spelling, k) for k in fitting if k + spelling.beside in keys)
            elif spelling.name in keys:
                yield signal, spelling, spelling.name


def _by_words(keys: set[str]) -> Iterator[tuple[str, str]]:
    having = defaultdict(list)
    for key in sorted(keys, key=lambda key: (key.count("/"), key)):
        *folders, last = re.sub(r"/(mean|avg|std)$", r"_\1", key).split("/")
        if _OTHER_SUBJECTS.isdisjoint(_WORD.findall(" ".join(folders))):
            words = [w for w in _WORD.findall(_EVALUATION.sub("", last)) if w not in _FILLERS]
            having[" ".join(words), is_evaluation(key)].append(key)
    for signal, phrases in WORDS.items():
        for phrase in phrases:
            yield from ((signal, key) for key in having[phrase, signal == "eval_reward"])


def _components(keys: set[str]) -> Iterator[tuple[str, str]]:
    for pattern in REWARD_COMPONENTS:
        for match in filter(None, map(re.compile(pattern).fullmatch, sorted(keys))):
            if match[1] not in ("mean", "avg", "std", "min", "max") and not is_evaluation(match[0]):
                yield COMPONENT_PREFIX + match[1], match[0]
