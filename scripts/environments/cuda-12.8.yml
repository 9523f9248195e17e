# The oldest toolkit that builds dlferry.
channels:
  - conda-forge
dependencies:
  - cuda-version=12.8
  - cuda-nvcc-impl
  - cuda-driver-dev
  - cuda-cudart-dev
