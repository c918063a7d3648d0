"""What is specific to `attention_explorer`. `test_widgets.py` checks what all widgets share."""

import pytest

from cdsr import widgets
from cdsr.errors import CdsrError


def test_model_without_window_attention_is_rejected():
    with pytest.raises(CdsrError, match="no window attention"):
        widgets.attention_explorer(model="dwsr-dwa-s1")


@pytest.mark.parametrize(
    "block, row, column, expected",
    [
        (1, 0, 0, "3.1% and 3.1%"),  # unshifted windows hold 32 pixels everywhere
        (2, 9, 10, "3.1% and 3.1%"),
        (2, 0, 10, "6.2% and 6.2%"),
        (2, 3, 10, "3.1% and 6.2%"),  # the shift is 2 rows for 4×8, and 4 rows for 8×4
        (2, 23, 23, "12.5% and 12.5%"),
    ],
)
def test_uniform_baseline_counts_only_unmasked_pixels(block, row, column, expected):
    explorer = widgets.attention_explorer()
    for name, value in {"block": block, "row": row, "column": column}.items():
        explorer.controls[name].value = value
    assert not explorer.error.value and explorer.view.note.endswith(f"uniform attention would give {expected}.")
