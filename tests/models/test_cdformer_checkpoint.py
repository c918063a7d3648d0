"""Files that are not a usable checkpoint."""

import io
import pickle
from functools import partial

import pytest
import torch

import cdsr


def serialize(content, **options):
    buffer = io.BytesIO()
    torch.save(content, buffer, **options)
    return buffer.getvalue()


def get_error_message(path):
    with pytest.raises(cdsr.CdsrError) as caught:
        cdsr.load(path)
    assert "\n" not in str(caught.value) and path.name in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "damaged"),
        (b"<html>Not found</html>", "damaged"),
        (serialize({"weight": torch.zeros(999)})[:2000], "damaged"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (serialize([torch.zeros(3)]), "no dict of tensors"),
        (serialize({"params": {"module.SR.conv_first.bias": torch.zeros(3)}}), "has width 3"),
    ],
    ids=["empty", "web page", "truncated", "pointer", "list", "another width"],
)
def test_other_files_are_refused(tmp_path, content, cause):
    (tmp_path / "model.pt").write_bytes(content)
    assert cause in get_error_message(tmp_path / "model.pt")


@pytest.mark.parametrize("write", [serialize, partial(serialize, _use_new_zipfile_serialization=False), pickle.dumps])
def test_pickled_code_is_not_run(tmp_path, write):
    class CreatesFile:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.pt").write_bytes(write({"SR.conv_first.bias": CreatesFile()}))
    assert "never loaded" in get_error_message(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()
