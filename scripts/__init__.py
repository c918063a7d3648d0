"""Maintainers' scripts: publishing and reproducing the pretrained weights."""
