host_tests = executable(
  'host-tests',
  files('caches_test.cpp', 'line_transpose_test.cpp', 'pass_chain_test.cpp', 'run_test.cpp', 'shared_bytes_test.cpp',
        'small_slices_test.cpp', 'threads_test.cpp', 'tiled_job_test.cpp', 'trial.cpp', 'video_test.cpp',
        'block_encoder_test.cpp', 'block_passes_test.cpp'),
  dependencies: [internals_dep, catch2],
  link_args: ['-Wl,--wrap=_Znwm', '-Wl,--wrap=_Znam'],
)
test('host', host_tests, args: ['-#', '~[#pass_chain_test]~[#tiled_job_test]'], suite: 'host', timeout: 600)
test('host kernels', host_tests, args: ['-#', '[#pass_chain_test],[#tiled_job_test]'], suite: ['host', 'one-thread'],
     timeout: 600)
