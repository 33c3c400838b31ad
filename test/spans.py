"""Write phases at chosen times."""

from torchrl_obs.recording.records import Phase

EPOCH = 1.7e9


def log_span(recorder, step, name, start, end, parent=None, thread="MainThread", depth=None):
    depth = int(parent is not None) if depth is None else depth
    recorder.log_phase(Phase(None, name, EPOCH + start, end - start, parent, depth, thread), step)


def log_steps(recorder, steps, delay=0):
    """Step N is ten seconds from 10 N: six to generate, with two of reward, and three to train."""
    for step in steps:
        start = 10 * step + delay
        recorder.log_step(step, reward_mean=0.5)
        log_span(recorder, step, "reward", start + 3, start + 5, "generate")
        log_span(recorder, step, "generate", start, start + 6)
        log_span(recorder, step, "train", start + 6, start + 9)
