import pytest

from tests.support import formats


@pytest.fixture
def root(tmp_path):
    """A data folder that holds the photos and no annotations yet."""
    formats.save_photos(tmp_path / "data")
    return tmp_path / "data"
