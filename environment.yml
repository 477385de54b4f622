# For a GPU cluster. In the project's folder: conda env create -f environment.yml
name: freshper
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable .[gpu]
