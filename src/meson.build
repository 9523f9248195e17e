private_headers = include_directories('.')
sources = files('core/device_names.cpp', 'core/dtype.cpp', 'core/error.cpp', 'core/owned_error.cpp', 'core/view.cpp',
                'plan/batch.cpp', 'plan/batch_overlap.cpp', 'plan/chunks.cpp', 'plan/job.cpp', 'plan/mirror.cpp',
                'plan/overlap.cpp', 'plan/pairing.cpp', 'backends/device.cpp')
sources += files('transfer/background.cpp', 'transfer/chain.cpp', 'transfer/execute.cpp', 'transfer/explain.cpp',
                 'transfer/indexes.cpp', 'transfer/ordering.cpp', 'transfer/pipeline.cpp', 'transfer/plan.cpp',
                 'transfer/pools.cpp', 'transfer/schedule.cpp', 'transfer/transforms.cpp')
sources += files('core/array_format.cpp', 'plan/array_box.cpp')
sources += files('plan/scaling.cpp', 'plan/shared_bytes.cpp', 'plan/transform.cpp')
version = meson.project_version().split('.')
configure_file(input: 'core/version.hpp.in', output: 'version.hpp',
               configuration: {'major': version[0], 'minor': version[1], 'patch': version[2]})
source_dependencies = [highway, threads]

subdir('backends/host')
subdir('backends/cuda')
subdir('backends/plugin')

# Everything below the C API. Tests of single parts link it.
internals = static_library('dlferry-internals', sources, include_directories: [public_headers, private_headers],
                           dependencies: source_dependencies, gnu_symbol_visibility: 'hidden', pic: true)
internals_dep = declare_dependency(link_with: internals, include_directories: [public_headers, private_headers],
                                   dependencies: threads)

# Our own copy of the C++ runtime cannot clash with the host program's. Deleters and threads outlive a dlclose.
library_link_args = ['-static-libstdc++', '-static-libgcc', '-Wl,-z,nodelete', '-Wl,--gc-sections']
version_script = files('../abi/dlferry.map')
dlferry_library = shared_library(
  'dlferry',
  files('api/array.cpp', 'api/boundary.cpp', 'api/context.cpp', 'api/copy.cpp', 'api/event.cpp', 'api/move.cpp',
        'api/names.cpp', 'api/options.cpp', 'api/plugin.cpp', 'api/request.cpp', 'api/stream.cpp',
        'api/stream_rules.cpp', 'api/tensor.cpp'),
  # abidiff reads the interface from these files' debug information.
  cpp_args: '-g',
  dependencies: internals_dep,
  gnu_symbol_visibility: 'hidden',
  link_args: [library_link_args, '-Wl,--version-script=' + version_script[0].full_path()],
  link_depends: version_script,
  version: meson.project_version(),
  soversion: 0,
  build_rpath: toolchain_rpath,
  install_rpath: '$ORIGIN',
  install: true,
)
alias_target('dlferry-library', dlferry_library)
dlferry_dep = declare_dependency(link_with: dlferry_library, include_directories: public_headers)
meson.override_dependency('dlferry', dlferry_dep)
