"""Score trained weights, complete their card, and write them into the package in float16."""

import argparse
import json
from pathlib import Path
from statistics import fmean
from typing import Any

from safetensors.torch import load_file, save_file

import cdsr
from cdsr.models.base import SRModel
from cdsr.models.header import read_header
from cdsr.models.pretrained import resolve_weights_path

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "cdsr" / "weights"
CREDITS = {
    "OpenPhotos": "Cloudinary's CID22 (CC BY-SA 4.0), CLIC 2025 (Unsplash License), Kodak (unrestricted), GB82 (CC0)",
    "Wallpapers": "619 photos from the wallpaper collections of Linux Mint, Ubuntu Budgie, elementary, Budgie, Ubuntu "
    "MATE, Solus, Xubuntu, KDE, Fedora, Pop!_OS, Lomiri, Deepin and MATE, whose repositories credit the photographers",
    "Xiph": "49 photos of Xiph's subset 1, from Wikimedia Commons by way of afontenot/image-formats-comparison",
    "graphics": "generated text, line art and grids",
}
ISOTROPIC_LIMITS = "noise, JPEG or anisotropic blur, all of which it sharpens into artefacts"
REAL_LIMITS = (
    "motion blur, blur wider than one LR pixel, noise above 20 or JPEG below quality 30; it invents no texture and "
    "cannot make small print legible"
)
PURPOSE_AND_LIMITS = {
    "wavecd": ("real images: sharp, blurred, noisy, JPEG-compressed, sharpened or aliased", REAL_LIMITS),
    "wavecd-large": ("the same images as wavecd, with a better result for more computation", REAL_LIMITS),
    "wavecd-iso": ("the CDFormer paper's isotropic protocol", ISOTROPIC_LIMITS),
    "cdformer-tiny": ("the lessons: a small CDFormer with its teacher, for isotropic blur", ISOTROPIC_LIMITS),
    **{
        f"dwsr-dwa-s{s}": (f"the stride explorer: DWA Direct with s = {s}", "anything but bicubic downsampling")
        for s in range(4)
    },
}


def list_benchmarks(degradation: str, scale: int) -> list[tuple[str, str, dict[str, Any]]]:
    """The test set, label and `cdsr.evaluate` settings of each score on the card of such a model."""
    if degradation == "bicubic":
        return [("Set5", "no blur", {})]
    if degradation == "isotropic":
        settings = {"width": [0, 1.2, 2.4, 3.6]}
        return [(name, "mean over widths 0, 1.2, 2.4, 3.6", settings) for name in ("Set5", "Set14", "BSD100")]
    return [
        ("Set14", "no blur", {}),
        ("Set14", f"width {0.6 * scale:g}", {"width": 0.6 * scale}),
        ("Set14", f"width {scale / 4:g}, noise 4, JPEG 70", {"width": scale / 4, "noise": 4, "quality": 70}),
    ]


def measure_scores(model: SRModel, test_directory: Path) -> dict[str, str]:
    """PSNR under the degradations that `model` was trained for, beside bicubic's."""
    scores = {}
    for name, label, settings in list_benchmarks(model.card["recipe"]["degradation"], model.scale):
        models = {"model": model, "bicubic": "bicubic"}
        results = cdsr.evaluate(models, test_directory / name, scale=model.scale, **settings).results
        own, bicubic = (fmean(r.psnr for r in results if r.model == key) for key in models)
        scores[f"{name}, {label}"] = f"{own:.2f} dB (bicubic {bicubic:.2f})"
    return scores


def main() -> None:
    """Write `cdsr/weights/NAME-xSCALE.safetensors`."""
    parser = argparse.ArgumentParser("python -m scripts.publish_weights", description=__doc__)
    parser.add_argument("run", help="a run directory or a weights file")
    parser.add_argument("name", choices=PURPOSE_AND_LIMITS)
    parser.add_argument("tests", type=Path, help="the directory that holds Set5, Set14 and BSD100")
    args = parser.parse_args()
    source = resolve_weights_path(args.run)
    header = read_header(source)
    # Scores are measured after rounding, so that they describe the published file.
    tensors = {k: v.half() if v.ndim == 4 or v.numel() > 4096 else v for k, v in load_file(source).items()}
    model, card = cdsr.load(source), header["card"]
    model.load_state_dict(tensors)
    card["purpose"], card["limits"] = PURPOSE_AND_LIMITS[args.name]
    if card["recipe"]["degradation"] == "real":
        card["robust_estimator"] = True
    datasets = card["recipe"].get("data") or ["OpenPhotos"]
    card["credit"] = ". ".join(f"{name}: {CREDITS[name]}" for name in datasets)
    card["scores"] = measure_scores(model, args.tests)
    if init := card["recipe"].get("init"):
        card["continues"] = card.get("continues") or read_header(resolve_weights_path(init))["card"]
    save_file(tensors, WEIGHTS_DIRECTORY / f"{args.name}-x{model.scale}.safetensors", {"cdsr": json.dumps(header)})
    print(args.name, card["scores"])


if __name__ == "__main__":
    main()
