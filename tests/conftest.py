import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# A failure of our own analysis is a note for users, and an error here. Kernels inherit this.
os.environ["JAXMAGIC_STRICT"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

pytest_plugins = [f"tests.support.{name}" for name in ("shell", "kernel", "browser", "dispatch")]


def pytest_collection_finish():
    """What has been imported by now stays, and need not be walked by each later collection."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public profiler output, which lies beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public profiler output (../shared/data) is not beside this checkout")
    return folder
