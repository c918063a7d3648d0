from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The reference data that lies beside the checkout."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not (directory / "reference").is_dir():
        pytest.skip(f"no reference data at {directory}")
    return directory
