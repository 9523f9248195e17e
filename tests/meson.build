test_headers = include_directories('.')
subdir('recorded')
subdir('support')

if nvcc.found()
  subdir('standin')
  on_standin = {'LD_LIBRARY_PATH': standin_dir, 'STANDIN_GPUS': '2', 'DLFERRY_TEST_GPUS': '2'}
  subdir('backends/cuda')
  subdir('backends/kernels')
endif

# The contract, through the C API alone. Unoptimised, since assertions are slow to compile and the work is elsewhere.
contract = executable(
  'contract',
  'api/array_formats_test.cpp', 'api/limits_test.cpp',
  'api/factors_and_indexes_test.cpp', 'api/move_test.cpp', 'api/names_test.cpp', 'api/process_test.cpp',
  'api/refusals_test.cpp', 'api/tensors_test.cpp', 'convert/conversions_test.cpp', 'plan/layouts_test.cpp',
  'api/options_test.cpp', 'api/plan_test.cpp', 'transfer/batch_test.cpp', 'transfer/cases_test.cpp',
  'transfer/blocks_test.cpp', 'transfer/memory_test.cpp', 'transfer/pools_test.cpp', 'transfer/random_test.cpp',
  nvcc.found() ? ['support/misuses.cpp', 'transfer/contexts_test.cpp', 'transfer/load_test.cpp'] : [],
  cpp_args: '-DPROJECT_VERSION="@0@"'.format(meson.project_version()),
  dependencies: support_dep, override_options: ['optimization=0'])

# Tests in the suite 'machine' use the machine's own driver if it has one, and so go into the bundle. Every seed is
# fixed, so that a failure belongs to the change that caused it.
foreach part : ['api', 'transfer', 'convert', 'plan']
  cases = '[@0@]~[huge]'.format(part)
  test(part, contract, args: ['--rng-seed=1', cases], suite: [part, 'machine'], timeout: 600)
  if nvcc.found()
    test(part + ' on the stand-in', contract, args: ['--rng-seed=1', cases + '~[host]'], suite: [part, 'standin'],
         env: on_standin, depends: standin, timeout: 600)
  endif
endforeach
test('huge', contract, args: ['--allow-running-no-tests', '[huge]'], suite: ['huge', 'machine'], timeout: 600)
if nvcc.found()
  test('load', contract, args: '[load]', suite: ['load', 'standin'], env: on_standin, depends: standin, timeout: 600)
endif
subdir('backends/host')
subdir('plugins/native')
subdir('backends/plugin')
subdir('faults')
subdir('fuzz')
test('layers', find_program('docs/layers.py'), suite: 'docs')
test('messages', find_program('docs/messages.py'), suite: 'docs')

foreach name, example : examples
  test(name, example, suite: ['examples', 'machine'], timeout: 120)
  if nvcc.found()
    # The argument keeps the partition's neighbour short; the others take none.
    test(name + ' on the stand-in', example, args: '2', suite: ['examples', 'standin'], env: on_standin,
         depends: standin, timeout: 120)
  endif
endforeach
