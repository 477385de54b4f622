# For a GPU cluster. In the project's folder: conda env create -f environment.yml
# It needs NVIDIA driver 580 or later (CUDA 13). docs/cluster.md says what to do with an older one.
name: freshper
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - c-compiler  # Triton and torch.compile build code when vLLM first starts
  - cxx-compiler
  - pip
  - pip:
      - --editable .[gpu]
      # The versions that CI tests. vLLM fixes torch's.
      - deepspeed==0.19.8
      - peft==0.22.0
      - qwen-vl-utils==0.0.14
      - snakemake==9.27.2
      - snakemake-executor-plugin-slurm==2.6.1
      - transformers==5.20.2
      - vllm==0.33.0
