# The benchmark's peer that cannot share the tests' environment, where JAX brings another build of it.
channels:
  - conda-forge
dependencies:
  - onednn=3.13=omp*
