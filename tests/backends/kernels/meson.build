test('kernels', executable('kernels-test', 'choice_test.cpp', 'conversions_test.cpp', 'executor_test.cpp',
                           'index_test.cpp', 'random_test.cpp', 'rig.cpp', objects: standin.extract_objects('kernels.cpp'),
                           include_directories: test_headers, dependencies: [internals_dep, catch2]),
     suite: 'kernels', timeout: 600)

cuobjdump = find_program('cuobjdump', required: false)
if cuobjdump.found()
  test('kernel-resources', find_program('python3'), args: [files('resources.py'), cuobjdump.full_path(), fatbin, dlferry_library],
       suite: 'kernels', timeout: 300)
endif
