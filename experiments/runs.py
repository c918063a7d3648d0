"""The weights of the trained variants, kept so that an interrupted study can resume."""

import re
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file

from cdsr.files.atomic import atomic_write
from cdsr.models.base import SRModel

from .variants import VARIANTS


class RunStore:
    """The trained variants in one directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, name: str, seed: int) -> Path:
        """The file of a run's weights."""
        return self.directory / f"{re.sub(r'[^0-9A-Za-z]+', '-', name)}-seed{seed}.safetensors"

    def build_initial_model(self, name: str, seed: int) -> SRModel:
        """A run's model at step 0, with the weights of its first stage if it has one."""
        model = VARIANTS[name].build(seed)
        if first_stage := VARIANTS[name].first_stage:
            model.load_state_dict(load_file(self.get_path(first_stage, seed)))
        return model

    def save(self, name: str, seed: int, model: SRModel, step_count: int) -> None:
        """Store a finished run."""
        with atomic_write(self.get_path(name, seed)) as temporary_path:
            weights = {key: value.cpu().contiguous() for key, value in model.state_dict().items()}
            save_file(weights, temporary_path, {"steps": str(step_count)})

    def load(self, name: str, seed: int) -> SRModel:
        """A trained run, with its number of steps on its card."""
        model = VARIANTS[name].build(seed)
        model.load_state_dict(load_file(self.get_path(name, seed)))
        with safe_open(self.get_path(name, seed), "pt") as file:
            model.card["steps"] = int(file.metadata()["steps"])
        return model.eval()
