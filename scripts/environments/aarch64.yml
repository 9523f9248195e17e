# The cross compiler. The old sysroot keeps the library loadable on any glibc from 2.28.
channels:
  - conda-forge
dependencies:
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.28
