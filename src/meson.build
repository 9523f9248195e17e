private_headers = include_directories('.')
sources = files('core/error.cpp', 'plan/job.cpp')
source_dependencies = [highway, threads]

subdir('backends/host')
if nvcc.found()
  subdir('backends/cuda/kernels')
  source_dependencies += cuda_headers
endif

# Everything below the C API. Tests of single parts link it.
internals = static_library('dlferry-internals', sources, include_directories: [public_headers, private_headers],
                           dependencies: source_dependencies, gnu_symbol_visibility: 'hidden', pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: [public_headers, private_headers],
                                   dependencies: threads)
