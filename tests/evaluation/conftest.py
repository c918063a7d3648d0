import pytest
from PIL import Image

from cdsr.cli.main import main
from cdsr.files.samples import get_sample_path


@pytest.fixture
def hr_directory(tmp_path):
    """Three small images of odd sizes, one of them grey."""
    (directory := tmp_path / "images").mkdir()
    for index, name in enumerate(("cat", "coffee", "camera")):
        Image.open(get_sample_path(name)).crop((200, 100, 241 + index, 137 + 2 * index)).save(directory / f"{name}.png")
    return directory


@pytest.fixture
def run_command(capsys):
    """Runs `cdsr evaluate`, which must succeed, and returns what it printed."""

    def run(*arguments):
        assert main(["evaluate", *map(str, arguments)]) == 0
        return capsys.readouterr()

    return run
