support_sources = files('blocks.cpp', 'boundaries.cpp', 'fresh_process.cpp', 'generator.cpp', 'handles.cpp', 'layout.cpp',
                        'memory.cpp', 'numbers.cpp', 'operand.cpp', 'random_transfers.cpp', 'reference.cpp')
support_dependencies = [dlferry_dep, catch2, threads]
if nvcc.found()
  support_sources += files('driver.cpp', 'gpu_memory.cpp')
  support_dependencies += cuda_headers
else
  support_sources += files('no_gpu_memory.cpp')
endif

# Optimised, because the reference copy takes most of the suite's time.
support = static_library('support', support_sources, include_directories: test_headers,
                         dependencies: support_dependencies, override_options: ['optimization=2'])
support_dep = declare_dependency(link_with: support, include_directories: test_headers,
                                 dependencies: support_dependencies)
