"""Files that a release has written open, whole, in every later one. Never regenerate those in `saved/`."""

import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

import cdsr
from cdsr.training.monitor import read_log

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("name", ["dwsr-dwa", "mwcnn-dwa-levels", "cdformer-tiny", "wavecd"])
def test_weights_of_format_1_give_what_they_gave(name):
    model = cdsr.load(SAVED / f"weights-1/{name}.safetensors")
    expected = safetensors.torch.load_file(SAVED / "weights-1/outputs.safetensors")
    torch.testing.assert_close(model(expected["lr"]), expected[name], atol=1e-4, rtol=0)
    assert model.architecture == name and model.card == {"note": "kept"}


def test_a_checkpoint_of_format_1_resumes_to_the_same_end(tmp_path):
    run = shutil.copytree(SAVED / "checkpoint-1/run", tmp_path / "run")
    before, images = (run / "log.csv").read_text(), SAVED / "checkpoint-1/photos"
    model = cdsr.train(run, images, run, val=images, device="cpu")
    assert (run / "log.csv").read_text().startswith(before) and list(read_log(run)["step"]) == [1, 2, 3, 4, 5, 6]
    end = cdsr.load(SAVED / "checkpoint-1/end.safetensors")
    torch.testing.assert_close(model.state_dict(), end.state_dict(), atol=1e-4, rtol=0)


def test_a_soap_run_on_the_default_data_resumes_with_its_original_call(tmp_path):
    """It began when the default degradation was `general`, and when the samples had another fingerprint."""
    run = shutil.copytree(SAVED / "checkpoint-1/soap-run", tmp_path / "run")
    settings = {"steps": 8, "stage1": 0.5, "batch": 2, "patch": 8, "scale": 2, "precision": "float32", "device": "cpu"}
    settings["options"] = {"width": 4, "blocks": 1, "encoder": 1, "dwa": False}
    with pytest.raises(cdsr.CdsrError, match="degradation is 'general', not 'real'"):
        cdsr.train("wavecd", out=run, degradation="real", **settings)
    model = cdsr.train("wavecd", out=run, **settings)
    end = cdsr.load(SAVED / "checkpoint-1/soap-end.safetensors")
    for network in (model, end):  # a softmax cancels these two biases, so their gradient is rounding error alone
        network.condition.trunk[6].bias.data[2:] = 0
    torch.testing.assert_close(model.state_dict(), end.state_dict(), atol=1e-4, rtol=0)
