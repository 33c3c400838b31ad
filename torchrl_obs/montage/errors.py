"""The errors of a bad option or input."""

from torchrl_obs.recording.layout import RecordingError


class MontageError(RecordingError):
    """A video or a film cannot be made. The message names the cause."""


class MissingVideoError(MontageError, FileNotFoundError):
    """A checkpoint that was chosen for the film has no video."""
