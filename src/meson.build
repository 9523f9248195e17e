private_headers = include_directories('.')
sources = files('core/device_names.cpp', 'core/dtype.cpp', 'core/error.cpp', 'core/view.cpp',
                'plan/chunks.cpp', 'plan/job.cpp', 'plan/overlap.cpp', 'plan/pairing.cpp',
                'transfer/execute.cpp', 'transfer/ordering.cpp', 'transfer/route.cpp', 'transfer/staging.cpp',
                'transfer/transfer.cpp')
source_dependencies = [highway, threads]

subdir('backends/host')
subdir('backends/cuda')

# Everything below the C API. Tests of single parts link it.
internals = static_library('dlferry-internals', sources, include_directories: [public_headers, private_headers],
                           dependencies: source_dependencies, gnu_symbol_visibility: 'hidden', pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: [public_headers, private_headers],
                                   dependencies: threads)

version = meson.project_version().split('.')
version_script = files('../abi/dlferry.map')
dlferry_library = shared_library(
  'dlferry',
  files('api/boundary.cpp', 'api/context.cpp', 'api/copy.cpp', 'api/event.cpp', 'api/move.cpp', 'api/names.cpp',
        'api/options.cpp', 'api/tensor.cpp'),
  cpp_args: ['-DDLF_VERSION_MAJOR=' + version[0], '-DDLF_VERSION_MINOR=' + version[1],
             '-DDLF_VERSION_PATCH=' + version[2]],
  dependencies: internals_dep,
  gnu_symbol_visibility: 'hidden',
  # Our own copy of the C++ runtime cannot clash with the host program's. Deleters and threads outlive a dlclose.
  link_args: ['-static-libstdc++', '-static-libgcc', '-Wl,-z,nodelete', '-Wl,--gc-sections',
              '-Wl,--version-script=' + version_script[0].full_path()],
  link_depends: version_script,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
dlferry_dep = declare_dependency(link_with: dlferry_library, include_directories: public_headers)
meson.override_dependency('dlferry', dlferry_dep)
