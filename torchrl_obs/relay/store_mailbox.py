"""A mailbox in a Store of torch.distributed. Using it is no collective."""

import time
from collections import deque
from typing import Any

from torchrl_obs.guard import MetricError

_POSTED, _READ, _READER, _CLOSED = "posted", "read", "reader", "closed"
# A TCPStore refuses values above 8 MB.
_CHUNK_BYTES = 4 << 20
# What nobody has read is kept this long, up to this size for each sender.
_KEPT_S, _KEPT_BYTES = 600.0, 64 << 20
_GAP_S = 60.0


class StoreMailbox:
    """Any rank posts, and any rank reads every post, each sender's in order.

    Posts are numbered by a counter, so a look for new ones is one request however many ranks there
    are. Each sender deletes its own once they are read. Every method may wait on the network.
    """

    def __init__(self, store: Any) -> None:
        self._store = store
        self._own: deque[tuple[int, list[str], float, int]] = deque()
        self._own_bytes = 0
        self._refusal: str | None = None
        self._seen = 0
        # Numbers that were taken and have no post yet, and since when.
        self._gaps: dict[int, float] = {}

    def post(self, content: bytes) -> None:
        # torch prints a stack trace for each request to a Store that is gone, so none is repeated.
        if self._refusal is None:
            self._refusal = "The process group's Store no longer answers."
            if self._store.check([_CLOSED]):
                self._refusal = "Its logger is closed."
            else:
                self._write(content)
                self._refusal = None
        if self._refusal:
            raise MetricError(self._refusal)

    def take(self, *, for_good: bool) -> list[bytes]:
        """The new posts. Unless they are taken ``for_good``, they stay for another reader."""
        now, posted = time.monotonic(), self._store.add(_POSTED, 0)
        self._gaps |= dict.fromkeys(range(self._seen + 1, posted + 1), now)
        self._seen, numbers = posted, list(self._gaps)
        if numbers and not self._store.check(list(map(str, numbers))):
            # Newest first, so that no post is seen without its sender's earlier ones.
            numbers = [n for n in reversed(numbers) if self._store.check([str(n)])][::-1]
        heads = self._store.multi_get(list(map(str, numbers))) if numbers else []
        posts = [self._whole(number, head) for number, head in zip(numbers, heads, strict=True)]
        for number in numbers:
            del self._gaps[number]
        self._gaps = {n: since for n, since in self._gaps.items() if now - since < _GAP_S}
        if posts and for_good:
            self._store.set(_READ, str(min(self._gaps, default=posted + 1) - 1))
        return posts

    def claim(self, rank: int) -> bool:
        """Become the reader, unless another rank is."""
        return self.notice(_READER, str(rank)) == b"%d" % rank

    def is_claimed(self) -> bool:
        return self.notice(_READER) is not None

    def notice(self, name: str, proposal: str | None = None) -> bytes | None:
        """The first text that any rank has proposed under this name."""
        if proposal:
            return bytes(self._store.compare_set(name, "", proposal))
        return self._store.get(name) if self._store.check([name]) else None

    def close(self) -> None:
        """Refuse further posts, so that their senders know them to be lost."""
        self._store.set(_CLOSED, "1")

    def _write(self, content: bytes) -> None:
        number = self._store.add(_POSTED, 1)
        chunks = [content[i : i + _CHUNK_BYTES] for i in range(0, len(content), _CHUNK_BYTES)]
        keys = _keys(number, len(chunks))
        chunks[0] = len(chunks).to_bytes(4) + chunks[0]
        for key, chunk in zip(keys[::-1], chunks[::-1], strict=True):  # The first shows the post.
            self._store.set(key, chunk)
        self._own.append((number, keys, time.monotonic(), len(content)))
        self._own_bytes += len(content)
        self._delete_old_posts()

    def _whole(self, number: int, head: bytes) -> bytes:
        rest = _keys(number, int.from_bytes(head[:4]))[1:]
        return b"".join([head[4:], *map(self._store.get, rest)])

    def _delete_old_posts(self) -> None:
        read, expired = self._store.add(_READ, 0), time.monotonic() - _KEPT_S
        while len(self._own) > 1:
            number, keys, posted_at, size = self._own[0]
            if number > read and posted_at > expired and self._own_bytes <= _KEPT_BYTES:
                return
            for key in keys:
                self._store.delete_key(key)
            self._own.popleft()
            self._own_bytes -= size


def _keys(number: int, chunks: int) -> list[str]:
    return [str(number), *(f"{number}.{chunk}" for chunk in range(1, chunks))]
