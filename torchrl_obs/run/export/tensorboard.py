"""A TensorBoard event file, with one event per step."""

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from torchrl_obs.recording.layout import RecordingError
from torchrl_obs.run.export import Target
from torchrl_obs.run.export.destination import make_folder, open_destination
from torchrl_obs.run.export.source import Source
from torchrl_obs.run.listing import describe_status

# Always the same, so that a second export replaces the first and no one else's file.
_FILE_NAME = "events.out.tfevents.0.torchrl_obs"


def write(source: Source, target: Target) -> str:
    if target.path is None:
        raise RecordingError("Name a folder for TensorBoard's event file.")
    make_folder(target.path)
    if not target.force and any(target.path.glob("*tfevents*")):
        raise RecordingError(
            f"{target.path} already holds TensorBoard events. Name another folder, or pass --force "
            "to replace an earlier export and keep other files."
        )
    started = describe_status(source.run.attempts())["started"]
    with open_destination(target.path / _FILE_NAME, target.force) as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=started, file_version="brain.Event:2").SerializeToString())
        for step in source.steps():
            event = Event(step=step.number, wall_time=step.wall_time)
            add = event.summary.value.add
            for name, value in step.metrics.items():
                add(tag=name, simple_value=value)
            writer.write(event.SerializeToString())
    return str(target.path)
