# From the repository's root: conda env create -f environment.yml
# conda-forge has no coremltools, so pip installs the versions that pyproject.toml pins.
name: gptlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .
