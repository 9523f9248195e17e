# What builds the wheel for Python 3.11, judges the wheels, and runs commands in the Debian root of tests/dist.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - nanobind
  - meson-python
  - pip
  - wheel
  - auditwheel
  - bubblewrap>=0.11
