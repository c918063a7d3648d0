"""JPEG simulation: comparisons with independent implementations, and properties."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from cdsr.files.samples import load_sample
from cdsr.maths.jpeg import simulate_jpeg
from cdsr.maths.resample import quantize


@pytest.mark.parametrize("subsample", [False, True])
@pytest.mark.parametrize("quality", [10, 35, 70, 90])
def test_jpeg_is_close_to_pillows(quality, subsample):
    photo, file = load_sample("astronaut", 128, at=(50, 160))[..., :123, :117], io.BytesIO()
    image = Image.fromarray((photo[0] * 255).round().byte().permute(1, 2, 0).numpy())
    image.save(file, "JPEG", quality=quality, subsampling=2 * subsample)
    theirs = torch.tensor(np.array(Image.open(file))).permute(2, 0, 1) / 255
    ours = quantize(simulate_jpeg(photo, torch.tensor([float(quality)]), torch.tensor([subsample])))
    assert (ours - theirs).abs().mean() < 1 / 255  # libjpeg rounds to whole numbers between its steps
    assert 0.9 < (ours - photo).square().mean() / (theirs - photo).square().mean() < 1.1
