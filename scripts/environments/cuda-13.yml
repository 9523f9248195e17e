# The newest toolkit that builds dlferry.
channels:
  - conda-forge
dependencies:
  - cuda-version=13
  - cuda-nvcc-impl
  - cuda-driver-dev
  - cuda-cudart-dev
