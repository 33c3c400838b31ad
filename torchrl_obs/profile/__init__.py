"""Read profiler dumps. See ``docs/profiles.md``."""

from typing import TYPE_CHECKING

from torchrl_obs.extras import lazy_names

if TYPE_CHECKING:
    from torchrl_obs.profile.checking import check_profiles
    from torchrl_obs.profile.experts.dumps import GroupList, Place
    from torchrl_obs.profile.experts.load import ExpertLoad
    from torchrl_obs.profile.experts.reading import read_experts
    from torchrl_obs.profile.memory.profile import MemoryProfile
    from torchrl_obs.profile.memory.reading import read_memory
    from torchrl_obs.profile.preprocessing import preprocess_captures
    from torchrl_obs.profile.problems import Problem, ProfileError
    from torchrl_obs.profile.registry import check, parser, view
    from torchrl_obs.profile.report import Report
    from torchrl_obs.profile.timeline.capture import Capture
    from torchrl_obs.profile.timeline.perfetto import write_perfetto
    from torchrl_obs.profile.timeline.timeline import Timeline, read_timeline

__all__ = [
    "Capture",
    "ExpertLoad",
    "GroupList",
    "MemoryProfile",
    "Place",
    "Problem",
    "ProfileError",
    "Report",
    "Timeline",
    "check",
    "check_profiles",
    "parser",
    "preprocess_captures",
    "read_experts",
    "read_memory",
    "read_timeline",
    "view",
    "write_perfetto",
]

_MODULES = {
    "Problem": "problems",
    "ProfileError": "problems",
    "check": "registry",
    "parser": "registry",
    "view": "registry",
    "Capture": "timeline.capture",
    "Timeline": "timeline.timeline",
    "read_timeline": "timeline.timeline",
    "write_perfetto": "timeline.perfetto",
    "ExpertLoad": "experts.load",
    "GroupList": "experts.dumps",
    "Place": "experts.dumps",
    "read_experts": "experts.reading",
    "MemoryProfile": "memory.profile",
    "read_memory": "memory.reading",
    "Report": "report",
    "check_profiles": "checking",
    "preprocess_captures": "preprocessing",
}

# Imported on first use, so that a command loads only the readers that it needs.
__getattr__ = lazy_names(__name__, _MODULES)
