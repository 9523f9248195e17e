# Never installed: a test finds it by putting standin_dir on LD_LIBRARY_PATH.
standin_dir = meson.current_build_dir()
array_sources = files('arrays.cpp', 'arrays_copies.cpp', 'arrays_objects.cpp')
standin = shared_library('cuda', array_sources,
                         'capture.cpp', 'contexts.cpp', 'copies.cpp', 'devices.cpp', 'entry_points.cpp',
                         'fork.cpp', 'green.cpp', 'kernels.cpp', 'launches.cpp', 'machine.cpp', 'memory.cpp',
                         'streams.cpp', 'work.cpp',
                         soversion: '1', include_directories: [public_headers, private_headers, test_headers],
                         dependencies: [cuda_headers, threads], gnu_symbol_visibility: 'hidden',
                         link_args: ['-Wl,-Bsymbolic-functions', '-Wl,-z,nodelete'])

record_test = executable('standin-record', 'record_test.cpp', link_with: standin,
                         dependencies: [catch2, cuda_headers, threads], override_options: ['optimization=0'])
test('standin-record', record_test, env: {'LD_LIBRARY_PATH': standin_dir})
