# PoCL cannot be installed beside lavapipe, although the two work in one process.
channels:
  - conda-forge
dependencies:
  - pocl-cpu
