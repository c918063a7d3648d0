"""Fixtures that run `cdsr upscale` at ×2 on one file."""

import pytest

import cdsr
from cdsr.cli.main import main


@pytest.fixture(scope="module")
def bicubic_weights(tmp_path_factory):
    """Untrained weights, which upsample bicubically, so that the expected result is known."""
    path = tmp_path_factory.mktemp("weights") / "bicubic.safetensors"
    cdsr.save(cdsr.build("wavecd", 2, width=8, blocks=1), path)
    return str(path)


@pytest.fixture
def upscale_file(bicubic_weights, tmp_path):
    def run(source, name="big.png"):
        assert main(["upscale", str(source), "-o", str(tmp_path / name), "--model", bicubic_weights]) == 0
        return tmp_path / name

    return run


@pytest.fixture
def get_error_line(bicubic_weights, tmp_path, capfd):
    def run(source, name="big.png"):
        before = set(tmp_path.iterdir())
        assert main(["upscale", str(source), "-o", str(tmp_path / name), "--model", bicubic_weights]) == 1
        [line] = capfd.readouterr().err.splitlines()
        assert set(tmp_path.iterdir()) == before
        return line

    return run
