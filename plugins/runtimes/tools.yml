# The compiler of the Vulkan plugin's shader, and what the tests of that plugin and of vpi run under.
channels:
  - conda-forge
dependencies:
  - glslang
  - iverilog
  - vulkan-validation-layers
