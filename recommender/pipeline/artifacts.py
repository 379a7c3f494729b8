"""Large values that stages pass by reference: in memory, or as blobs if another process needs them."""

import io
import uuid
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, cast

from recommender import database
from recommender.models.runs import Blob
from recommender.pipeline.serialization import dump_value, load_value

CHUNK_BYTES = 1 << 21


@dataclass(frozen=True)
class Artifact[T]:
    """A reference to a value of type T in an `ArtifactStore`."""

    key: str = field(default_factory=lambda: uuid.uuid4().hex)


class ArtifactStore:
    def __init__(self, is_shared: bool) -> None:
        self.is_shared = is_shared
        self.cache: dict[str, Any] = {}

    def put[T](self, value: T | Future[T]) -> Artifact[T]:
        """Store `value` for a later stage. Unless the store is shared, only its reader awaits a future."""
        if self.is_shared:
            return self.persist(value.result() if isinstance(value, Future) else value)
        artifact = Artifact[T]()
        self.cache[artifact.key] = value
        return artifact

    def persist[T](self, value: T) -> Artifact[T]:
        """Store `value` in the database, for any process or a later run."""
        artifact = Artifact[T]()
        with io.BufferedWriter(_BlobWriter(artifact.key), CHUNK_BYTES) as file:
            dump_value(value, file)
        return artifact

    def get[T](self, artifact: Artifact[T]) -> T:
        self.cache[artifact.key] = value = self.pop(artifact)
        return value

    def pop[T](self, artifact: Artifact[T]) -> T:
        """Return the value without keeping it in this process's memory."""
        if artifact.key in self.cache:
            value = self.cache.pop(artifact.key)
            return cast(T, value.result() if isinstance(value, Future) else value)
        file = io.BytesIO()
        for _, data in Blob.objects.filter(key=artifact.key).iter_rows("data", batch_size=1):
            file.write(data)
        file.seek(0)
        return cast(T, load_value(file))


class _BlobWriter(io.RawIOBase):
    """A file that writes straight to Blob rows, so that large arrays are not in memory twice."""

    def __init__(self, key: str) -> None:
        self.key = key

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = data[:CHUNK_BYTES]
        database.insert_rows(Blob, ("key", "data"), [(self.key, bytes(chunk))])
        return len(chunk)
