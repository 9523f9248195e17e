# What the plugins are built against and tested on. None of it needs a GPU.
channels:
  - conda-forge
dependencies:
  - ocl-icd
  - opencl-headers
  - libvulkan-loader
  - libvulkan-headers
  - mesa-lavapipe
  # The header must be the one that this release of the library was built from.
  - wgpu-native=27
  - webgpu-headers=0.0.0.2024.11.12.bac5208
  - intel-sycl-rt=2025.3
  - intel-opencl-rt=2025.3
  # For the SYCL headers.
  - dpcpp_impl_linux-64=2025.3
  - hip-runtime-amd=6
