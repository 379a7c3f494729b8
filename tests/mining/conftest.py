import numpy  # noqa: F401  (loads the BLAS that is to be limited)
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="package", autouse=True)
def _limit_blas_threads():
    """As in a run: on a busy machine, more threads make a fit many times slower."""
    with threadpool_limits(1, "blas"):
        yield
