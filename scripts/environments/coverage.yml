name: dlferry-coverage
channels:
  - conda-forge
dependencies:
  - gcovr=8.3
