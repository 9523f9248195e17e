# ./dev installs this file only as far as a command needs: up to a line "From here on", or all of it.
name: dlferry
channels:
  - conda-forge
dependencies:
  # The library. The old sysroot keeps it loadable on any glibc from 2.28.
  - meson
  - ninja
  - pkg-config
  - ccache
  - gxx=14
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - patchelf
  - dlpack=1.3
  - libhwy=1.4
  # 12.9, so that every 12.x driver loads the kernels.
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-driver-dev
  - cuda-cudart-dev
  # The command and the Python package.
  - cli11
  - nlohmann_json
  - python=3.12
  - nanobind
  # The library for other processes and machines.
  - ucx=1.22
  - libsodium
  # From here on: tests.
  - cuda-cuobjdump
  - meson-python
  - mypy
  - catch2=3
  - numpy
  - ml_dtypes
  - pytest
  - pytorch-cpu
  - jax
  - matplotlib-base
  - pillow
  - safetensors
  - huggingface_hub
  - scikit-image
  - pip
  - cmake
  - make
  # From here on: checks.
  - clang-tools=22
  - clang-22
  - ruff
  - shellcheck
