import pytest
from PIL import Image

from cdsr.files.samples import read_sample


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """A directory of two small training images."""
    directory = tmp_path_factory.mktemp("data")
    for name in ("astronaut", "coffee"):
        Image.fromarray(read_sample(name)[100:228, 150:310]).save(directory / f"{name}.png")
    return directory


@pytest.fixture(scope="session")
def val(tmp_path_factory):
    """A directory of one small validation image."""
    directory = tmp_path_factory.mktemp("val")
    Image.fromarray(read_sample("cat")[100:148, 100:148]).save(directory / "cat.png")
    return directory
