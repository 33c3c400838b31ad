"""The files of a trial and of its checkpoints."""

FILM = "training_history.mp4"
SIDECAR = "video_labels.json"

# The keys of the sidecar, which are also RLlib's names for these results.
ITERATION = "training_iteration"
ENV_STEPS = "num_env_steps_sampled_lifetime"


def video_name(episode: int = 0) -> str:
    """The file of an episode in a checkpoint.

    >>> video_name(1)
    'video_001.mp4'
    """
    return f"video_{episode:03d}.mp4"
