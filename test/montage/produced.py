"""Read back what was written into a checkpoint, and its previews."""

import io
import json

import av
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator


def pictures(video):
    with av.open(video) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def grey_levels(video):
    return [picture.mean() for picture in pictures(video)]


def videos_and_labels(checkpoint):
    assert not list(checkpoint.glob(".*")), "A draft was left behind."
    sidecar = checkpoint / "video_labels.json"
    labels = json.loads(sidecar.read_text()) if sidecar.exists() else None
    return sorted(path.name for path in checkpoint.glob("*.mp4")), labels


def previews(log_dir):
    events = EventAccumulator(str(log_dir / "previews"), size_guidance={"images": 0}).Reload()
    return {
        event.step: Image.open(io.BytesIO(event.encoded_image_string))
        for event in events.Images("video/episode")
    }
