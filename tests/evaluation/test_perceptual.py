"""LPIPS and FID against torchmetrics, with real backbones from the Hugging Face hub."""

import copy
import sys
from functools import partial

import lpips
import pytest
import timm
import torch
import torch.nn.functional as F
import torchvision
from pytorch_fid import inception
from torchmetrics.functional.image import lpips as reference_lpips
from torchmetrics.image.fid import FrechetInceptionDistance

import cdsr
from cdsr.errors import CdsrError
from cdsr.evaluation import perceptual
from cdsr.files.reading import read_tensor

nearest = partial(F.interpolate, scale_factor=4)


@pytest.fixture(autouse=True)
def clear_networks():
    yield
    perceptual.load_lpips.cache_clear()
    perceptual.load_inception.cache_clear()


def evaluate_and_read(directory, metric):
    """The result for nearest-neighbour upsampling, and each image's (output, ground truth)."""
    (result,) = cdsr.evaluate(
        {"sr": nearest}, directory, metrics=metric, save_images=directory.parent, device="cpu"
    ).results
    outputs = {score.name: read_tensor(directory.parent / "sr" / score.name) for score in result.images}
    return result, [
        (sr, read_tensor(directory / name)[..., : sr.shape[2], : sr.shape[3]]) for name, sr in outputs.items()
    ]


def compute_reference_fid(extractor, pairs, feature_count):
    extractor.num_features = feature_count
    metric = FrechetInceptionDistance(extractor, normalize=True)
    for sr, hr in pairs:
        metric.update(sr, real=False)
        metric.update(hr, real=True)
    return metric.compute().item()


def test_lpips_matches_torchmetrics(hr_directory, monkeypatch):
    state = torch.get_rng_state()
    result, pairs = evaluate_and_read(hr_directory, "lpips")
    assert torch.equal(state, torch.get_rng_state())
    backbone = timm.create_model("vgg16.tv_in1k", pretrained=True).features
    monkeypatch.setattr(reference_lpips, "_get_tv_model_features", lambda *_: backbone)
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # torchmetrics' own, old-format file
    network = reference_lpips._NoTrainLpips(net="vgg")
    expected = [network(sr, hr, normalize=True).item() for sr, hr in pairs]
    assert [score.lpips for score in result.images] == pytest.approx(expected, abs=1e-4) and min(expected) > 0.1


def test_frechet_distance_matches_torchmetrics():
    first, second = torch.randn(2, 40, 1, 12, generator=torch.Generator().manual_seed(0)).double()
    for count in (5, 40):  # singular and regular covariances
        pairs = list(zip(first[:count], 2 * second[:count].cumsum(2) + 1, strict=True))
        actual = perceptual.compute_frechet_distance(*map(torch.cat, zip(*pairs, strict=True)))
        assert actual == pytest.approx(compute_reference_fid(torch.nn.Identity(), pairs, 12), rel=1e-5)


@torch.no_grad()
def test_fid_matches_timm_and_torchmetrics(hr_directory):
    result, pairs = evaluate_and_read(hr_directory, "fid-torchvision")
    network = timm.create_model("inception_v3.tv_in1k", pretrained=True, num_classes=0).eval()
    features = network(
        torch.cat([F.interpolate(x, (299, 299), mode="bilinear") for pair in pairs for x in pair]) * 2 - 1
    )
    # Coordinates in the span of the six vectors keep the distance, and spare torchmetrics a 2048×2048 eigenproblem.
    coordinates = torch.linalg.qr(features.double().T).R.T
    expected = compute_reference_fid(torch.nn.Identity(), coordinates.view(3, 2, 1, 6), 6)
    assert result.metrics == {"fid-torchvision": pytest.approx(expected, rel=1e-3)} and not result.images[0].metrics
    with pytest.raises(CdsrError, match="at least 2 images"):
        cdsr.evaluate("bicubic", hr_directory / "cat.png", metrics="fid-torchvision", device="cpu")


@pytest.fixture
def serve_checkpoint(tmp_path, monkeypatch):
    """Makes each download of torch.hub deliver a given state dict, and returns the requested hash prefixes."""

    def serve(state):
        def download(url, path, hash_prefix):
            hash_prefixes.append(hash_prefix)
            torch.save(state, path, _use_new_zipfile_serialization=False)

        hash_prefixes = []
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(torch.hub, "download_url_to_file", download)
        return hash_prefixes

    return serve


def test_standard_fid_matches_pytorch_fid_on_random_weights(serve_checkpoint):
    network = torchvision.models.inception_v3(num_classes=1008, aux_logits=False, init_weights=False)
    for parameter in network.parameters():
        if parameter.ndim == 4:
            torch.nn.init.kaiming_uniform_(parameter)  # so that the input still matters at the last layer
    hash_prefixes, images = serve_checkpoint(network.state_dict()), torch.rand(2, 3, 40, 50)
    features = perceptual.load_inception()(images)
    torch.testing.assert_close(features, inception.InceptionV3().eval()(images)[0].flatten(1))
    assert hash_prefixes == ["6726825d"] and not torch.allclose(*features)


def test_lpips_alex_matches_the_package_on_random_weights(serve_checkpoint, monkeypatch):
    backbone, (sr, hr) = torchvision.models.alexnet(), torch.rand(2, 1, 3, 40, 50)
    serve_checkpoint(backbone.features.state_dict(prefix="features."))
    monkeypatch.setattr("torchvision.models.alexnet", lambda **_: copy.deepcopy(backbone))
    monkeypatch.setattr(torch, "load", partial(torch.load, weights_only=False))  # the package's own, old-format file
    expected = lpips.LPIPS(verbose=False)(sr, hr, normalize=True).item()
    monkeypatch.setattr("torchvision.models.alexnet", lambda **_: torchvision.models.AlexNet())
    assert perceptual.load_lpips("alex")(sr, hr).item() == pytest.approx(expected)


@pytest.mark.parametrize("metric, cause", [("fid", "Inception weights from GitHub"), ("lpips-alex", "AlexNet")])
def test_a_failed_download_names_the_backbone(hr_directory, tmp_path, monkeypatch, metric, cause):
    def fail(*_, **__):
        raise ConnectionError

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.hub, "download_url_to_file", fail)
    with pytest.raises(CdsrError, match=f"cannot download .*{cause}"):
        cdsr.evaluate("bicubic", hr_directory, metrics=metric)


def test_a_missing_package_names_the_extra(hr_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "lpips", None)
    with pytest.raises(CdsrError, match=r"pip install 'cdsr\[metrics\]'"):
        cdsr.evaluate("bicubic", hr_directory, metrics="lpips")
