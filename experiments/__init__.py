"""Regenerates the result files behind `nbs/experiments`. Run `python -m experiments --help`."""
