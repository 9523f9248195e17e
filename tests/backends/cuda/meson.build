# Unoptimised, since assertions are slow to compile and the work is elsewhere.
cuda_tests = executable('cuda', 'application.cpp', 'capture_test.cpp', 'cost_test.cpp', 'event_test.cpp',
                        'any_stream_test.cpp', 'background_test.cpp', 'own_streams_test.cpp', 'ranges_test.cpp',
                        'failure_test.cpp', 'memory_test.cpp', 'order_test.cpp', 'partition_test.cpp',
                        'pools_test.cpp', 'process_test.cpp', 'routes.cpp', 'sm_probe.cpp', 'staging_test.cpp',
                        '../../support/misuses.cpp',
                        dependencies: support_dep, override_options: ['optimization=0'])
test('cuda', cuda_tests, args: ['--rng-seed=1', '--allow-running-no-tests'], suite: ['cuda', 'machine'], timeout: 600)
test('cuda on the stand-in', cuda_tests, args: '--rng-seed=1', suite: ['cuda', 'standin'], env: on_standin,
     depends: standin, timeout: 600)

array_tests = executable('arrays', 'arrays.cpp', 'array_lifetime_test.cpp', 'array_refusals_test.cpp',
                         'array_texels_test.cpp', 'array_transfers_test.cpp',
                         objects: cuda_tests.extract_objects('application.cpp'), dependencies: support_dep,
                         override_options: ['optimization=0'])
test('arrays', array_tests, args: ['--rng-seed', '1', '--allow-running-no-tests'], suite: ['arrays', 'machine'],
     timeout: 600)
test('arrays on the stand-in', array_tests, args: ['--rng-seed', '1'], suite: ['arrays', 'standin'], env: on_standin,
     depends: standin, timeout: 600)
