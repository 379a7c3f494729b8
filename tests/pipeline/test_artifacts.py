import numpy as np
import pytest
from scipy.sparse import csr_array

from recommender.models.runs import Blob
from recommender.pipeline import artifacts, serialization
from recommender.pipeline.periods import Period


@pytest.mark.parametrize("column_count", [4, 2**16, 2**40])
def test_values_round_trip_through_the_database(db, monkeypatch, column_count):
    monkeypatch.setattr(artifacts, "CHUNK_BYTES", 100)
    data = np.array([255, 256, -1, 70_000], np.int32)
    counts = csr_array((data, [0, 1, 2, column_count - 1], [0, 0, 4]), (2, column_count))
    expected = {
        "matrices": [counts, counts.astype(np.float32) / 7, counts > 0],
        "dense": np.arange(3000).reshape(3, -1),
        "period": Period(1, 2, 3, 4, 5),
    }
    artifact = artifacts.ArtifactStore(is_shared=True).put(expected)
    actual = artifacts.ArtifactStore(is_shared=False).pop(artifact)
    assert Blob.objects.count() > 20
    assert np.array_equal(actual["dense"], expected["dense"])
    assert actual["period"] == expected["period"]
    for loaded, matrix in zip(actual["matrices"], expected["matrices"], strict=True):
        assert (loaded.shape, loaded.dtype) == (matrix.shape, matrix.dtype)
        for attribute in "data", "indices", "indptr":
            assert np.array_equal(getattr(loaded, attribute), getattr(matrix, attribute))


@pytest.mark.parametrize("name", ["pstats:FunctionProfile", "recommender.database:get_alias"])
def test_only_package_dataclasses_are_instantiated(name):
    with pytest.raises(ValueError, match="not a dataclass of the recommender package"):
        serialization.decode_value({"$class": name})
