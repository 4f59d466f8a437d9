# conda env create -f environment.yml && conda activate rlworkbench && rlwb lab
name: rlworkbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - accelerate>=1.0
  - datasets>=3.0
  - filelock>=3.12
  - gymnasium>=1.1
  - ipykernel>=6.17
  - ipywidgets>=8.0
  - jaxtyping>=0.2.30
  - joblib>=1.4
  - jsonschema>=4.18
  - jupyterlab>=4.0
  - numpy>=1.26
  - openai>=1.40
  - pandas>=2.1
  - papermill>=2.6
  - peft>=0.18
  - plotly>=6.0
  - psutil>=5.9
  - pyarrow>=15
  - pydantic>=2.7
  - pytorch>=2.6
  - pyyaml>=6.0
  - regex>=2023.6
  - safetensors>=0.4
  - scipy>=1.11
  - tensorboard>=2.16.2
  - tqdm>=4.66
  - transformers>=5.0
  - typer>=0.15
  - pip
  - pip:
      - --editable . # this package, the instructor's, chardet and math-verify
