# Run `conda env create -f environment.yml` in this directory.
name: cdsr
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      - --editable .[dev]
