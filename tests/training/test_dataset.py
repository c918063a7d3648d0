"""Training data: any directory, in bounded memory, on the host or on the device."""

import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from PIL import Image

from cdsr import CdsrError
from cdsr.maths.resample import downsample
from cdsr.training.batches import BatchSampler
from cdsr.training.dataset import DevicePool, ImageDataset
from cdsr.training.patches import recolor_patches, sample_patches
from cdsr.training.recipe import Recipe
from cdsr.training.sources import find_training_images

CPU = torch.device("cpu")


def sample_levels(dataset, step=0, count=16, **settings):
    """Patches of 32×32 on the 0–255 scale."""
    return 255 * sample_patches(dataset.get_pool(step, CPU), count, 32, np.random.default_rng(step), **settings)


def test_mixed_files_are_used_and_bad_ones_named(tmp_path):
    (tmp_path / "a" / "b").mkdir(parents=True)
    Image.new("L", (40, 40), 10).save(tmp_path / "grey.BMP")
    Image.new("RGBA", (41, 39), (20, 20, 20, 255)).save(tmp_path / "a" / "alpha.png")
    Image.fromarray(np.full((40, 40), 30 * 257, np.uint16)).save(tmp_path / "a" / "b" / "deep.tif")
    Image.new("RGB", (40, 31), (99, 99, 99)).save(tmp_path / "small.png")
    Image.effect_noise((64, 64), 50).save(tmp_path / "truncated.png")
    (tmp_path / "truncated.png").write_bytes((tmp_path / "truncated.png").read_bytes()[:2000])
    (tmp_path / "text.jpg").write_text("not an image")
    reports = []
    dataset = ImageDataset(find_training_images(tmp_path, report=reports.append), 32, report=reports.append)
    from_host = sample_levels(dataset, count=64, picks=2)
    assert from_host.shape == (64, 3, 32, 32) and from_host.round().unique().tolist() == [10, 20, 30]
    dataset.move_to_device(CPU, 1 << 20)
    assert isinstance(dataset.pool, DevicePool) and torch.equal(sample_levels(dataset, count=64, picks=2), from_host)
    assert [sum(name in line for line in reports) for name in ("small.png", "text.jpg", "truncated.png")] == [1, 1, 1]


def test_no_usable_image_is_an_error(tmp_path):
    with pytest.raises(CdsrError, match="no images"):
        find_training_images(tmp_path)
    Image.new("RGB", (8, 8)).save(tmp_path / "icon.png")
    with pytest.raises(CdsrError, match="at least 32×32"):
        ImageDataset(find_training_images(tmp_path), 32)


def test_a_dataset_larger_than_memory_uses_a_sliding_window_without_state(tmp_path):
    for index in range(30):
        Image.new("L", (40, 40), index).save(tmp_path / f"{index}.png")
    dataset, other = (ImageDataset(find_training_images(tmp_path), 32, memory=5 * 3 * 40 * 40) for _ in range(2))
    dataset.move_to_device(CPU, 29 * 3 * 40 * 40)
    levels = set()
    for step in range(0, 30 * ImageDataset.STEPS_PER_IMAGE, 8):
        levels |= set(sample_levels(dataset, step).round().unique().tolist())
        assert 0 < len(dataset.futures) <= 5 + ImageDataset.PREFETCH_COUNT
    assert levels == set(range(30))
    assert torch.equal(sample_levels(other, step), sample_levels(dataset, step))


def test_zoom_and_downscale_span_their_ranges_up_to_the_size_of_the_image(tmp_path):
    def measure_factors(side, **settings):
        Image.fromarray(np.tile(np.arange(0, 2 * side, 2, dtype=np.uint8), (side, 1))).save(tmp_path / "ramp.png")
        patches = sample_levels(ImageDataset(find_training_images(tmp_path), 32), count=200, **settings)
        assert patches.shape == (200, 3, 32, 32)
        return (patches.amax((1, 2, 3)) - patches.amin((1, 2, 3))) / (2 * 31)

    factors = measure_factors(128, zoom=2)
    assert 0.45 < factors.min() < 0.6 and 0.85 < factors.median() < 1.15 and 1.8 < factors.max() < 2.05
    assert measure_factors(40, zoom=2).max() == pytest.approx(40 / 32, abs=0.03)
    factors = measure_factors(128, downscale=2)
    assert factors.min() > 0.99 and factors.max() < 2.05 and 0.35 < (factors > 1.01).float().mean() < 0.65


def test_a_weight_multiplies_the_probability_of_a_directory(tmp_path):
    for level in (0, 255):
        (tmp_path / str(level)).mkdir()
        Image.new("L", (40, 40), level).save(tmp_path / str(level) / "a.png")
    datasets = [ImageDataset(find_training_images([tmp_path / "0", f"{tmp_path}/255:{w}"]), 32) for w in (1, 3)]
    assert [sample_levels(d, count=1000).mean().item() / 255 for d in datasets] == pytest.approx([0.5, 0.75], abs=0.05)
    assert datasets[0].compute_fingerprint() != datasets[1].compute_fingerprint()


def test_recolor_changes_its_fraction_of_the_patches():
    patches = torch.tensor([0.0, 0.25, 0.5]).view(3, 1, 1).repeat(2000, 1, 1, 1)
    recolor_patches(patches, 0.3, np.random.default_rng(0))
    colours, counts = patches.flatten(1).unique(dim=0, return_counts=True)
    assert colours.tolist() == [[0, 0.25, 0.5], [0.25, 0.25, 0.25], [0.25, 0.5, 0], [0.5, 0, 0.25]]
    assert (counts / 2000).tolist() == pytest.approx([0.7, 0.1, 0.1, 0.1], abs=0.03)


@pytest.mark.parametrize(
    "names",
    [("HR/a", "LR/a"), ("DIV2K_train_HR/1", "DIV2K_train_LR_bicubic/X4/1x4"), ("a_HR", "a_LR"), ("gt/a", "lq/a")],
)
def test_a_directory_with_hr_and_lr_images_is_refused(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (40, 40)).save(tmp_path / f"{name}.png")
    with pytest.raises(CdsrError, match="--lr-data"):
        find_training_images(tmp_path)


def test_random_file_names_are_not_taken_for_hr_and_lr(tmp_path):
    for name in ("a3Hr9x", "7lr2Qb", "chrome", "ford-gt"):
        Image.new("L", (40, 40)).save(tmp_path / f"{name}.png")
    assert len(find_training_images(tmp_path)) == 4


@pytest.mark.parametrize("scale, on_device", [(2, False), (3, True), (4, False)])
def test_ready_pairs_stay_aligned_under_augmentation(tmp_path, scale, on_device):
    hr = torch.rand(3, 20 * scale + 1, 17 * scale + 1, generator=torch.Generator().manual_seed(0))
    for name, image in {"hr": hr, "lr": F.avg_pool2d(hr, scale)}.items():
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", image.permute(1, 2, 0).numpy(), photometric="rgb")
    dataset = ImageDataset(find_training_images(tmp_path / "hr", tmp_path / "lr"), 8 * scale)
    dataset.move_to_device(CPU, on_device << 20)
    recipe = Recipe("wavecd", scale=scale, batch=32, patch=8, margin=3, zoom=2, recolor=1, fade=1)
    batch, _ = BatchSampler(dataset, recipe, CPU).get_batch(1, stage=1)
    assert batch.lr.shape == (32, 3, 8, 8) and batch.degradation_vector is None
    torch.testing.assert_close(batch.lr, F.avg_pool2d(batch.hr, scale))


@pytest.mark.parametrize("dtype, white", [(np.uint16, 65535), (np.float32, 1)])
def test_deep_images_keep_their_precision(tmp_path, dtype, white):
    levels = 100.1 + 0.3 * np.random.default_rng(0).random((64, 64))  # all one level in 8 bits
    tifffile.imwrite(tmp_path / "a.tif", (levels / 255 * white).astype(dtype))
    recipe = Recipe("dwsr", degradation="bicubic", patch=8)
    batch, _ = BatchSampler(ImageDataset(find_training_images(tmp_path), 32), recipe, CPU).get_batch(0, stage=1)
    assert (255 * batch.hr).std() > 0.05
    torch.testing.assert_close(batch.lr, downsample(batch.hr, 4))


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("step, patch", [(0, 12), (1, 12), (1, 500)])
def test_a_margin_leaves_the_pair_aligned(data, scale, step, patch):
    recipe = Recipe("dwsr", scale=scale, degradation="bicubic", margin=3, patch=patch, batch=4)
    (lr, hr, _), _ = BatchSampler(ImageDataset(find_training_images(data), 48), recipe, CPU).get_batch(step, stage=1)
    assert hr.shape[2:] == (scale * lr.shape[2], scale * lr.shape[3]) and (patch == 500 or lr.shape[2] == patch)
    difference = 255 * (downsample(hr, scale).clamp(0, 1) - lr).abs()
    assert difference[..., 2:-2, 2:-2].max() <= 0.51 and (difference.max() > 0.51) == (step == 1)


def test_a_block_gives_each_step_its_own_batch_from_any_starting_step(data):
    samplers = [BatchSampler(ImageDataset(find_training_images(data), 32), Recipe("dwsr", patch=8), CPU) for _ in "ab"]
    samplers[0].block_length = samplers[1].block_length = 8
    batches = [samplers[0].get_batch(step, stage=1)[0] for step in range(16)]
    assert len({batch.hr.sum().item() for batch in batches}) == 16 and batches[5].lr.shape == (8, 3, 8, 8)
    assert torch.equal(samplers[1].get_batch(13, stage=1)[0].lr, batches[13].lr) and len(samplers[0].cache) == 8
