ucx_rig = static_library('rig', 'rig.cpp', dependencies: support_dep, override_options: ['optimization=0'])
ucx_peer = executable('peer', 'peer.c', c_args: '-D_DEFAULT_SOURCE', dependencies: ucx_dep)

# The peer has the shared library. These tests link its parts, to script a peer and to make allocations fail.
ucx_tests = executable(
  'ucx', 'allocation_test.cpp', 'background_test.cpp', 'batch_test.cpp', 'connection_test.cpp', 'protocol_test.cpp',
  'safety_test.cpp', 'slots_test.cpp', 'transfer_test.cpp', 'wire_test.cpp', nvcc.found() ? ['streams_test.cpp', '../../tests/backends/cuda/application.cpp'] : [],
  cpp_args: '-DRECORDED_MESSAGES="@0@"'.format(meson.current_source_dir() / 'recorded.tsv'),
  include_directories: ucx_private_headers, link_whole: ucx_internals, link_with: ucx_rig,
  dependencies: [support_dep, ucx, sodium, dependency('dl')],
  override_options: ['optimization=0'])

ucx_test = {'env': ucx_env + {'DLFERRY_TEST_PEER': ucx_peer.full_path(),
                              'DLFERRY_EXAMPLE_PLUGIN': example_plugin.full_path()},
            'depends': [ucx_peer, example_plugin], 'suite': 'ucx', 'timeout': 600}
test('ucx', ucx_tests, args: '~[cuda]~[huge]~[faults]~[limits]', kwargs: ucx_test)
# It makes hundreds of connections, and each is slow to start under a sanitizer. It counts leaks itself.
if get_option('b_sanitize') in ['none', []]
  test('ucx without memory', ucx_tests, args: '[faults]', kwargs: ucx_test)
  # Each has a process of its own, because UCX needs the most when it first starts.
  foreach limit : ['descriptors', 'memory', 'clients']
    test('ucx near the limit on ' + limit, ucx_tests, args: '[limits][@0@]'.format(limit), kwargs: ucx_test)
  endforeach
endif
test('ucx in bounded memory', ucx_tests, args: '[huge]', kwargs: ucx_test + {'suite': ['ucx', 'huge']})
test('ucx between namespaces', find_program('namespaces.sh'), args: [ucx_tests, '[network]'], kwargs: ucx_test)
if nvcc.found()
  test('ucx on the stand-in', ucx_tests, args: '[cuda]',
       kwargs: ucx_test + {'env': ucx_test['env'] + on_standin, 'depends': [ucx_peer, standin]})
  one_gpu = executable('one-gpu', 'one_gpu_test.cpp', link_with: ucx_rig, dependencies: [support_dep, ucx_dep],
                       override_options: ['optimization=0'])
  test('peers', one_gpu, args: '--allow-running-no-tests', env: ucx_env, suite: ['ucx', 'machine'], timeout: 120)
  test('peers on the stand-in', one_gpu, env: ucx_env + on_standin, depends: standin, suite: ['ucx', 'standin'],
       timeout: 120)
endif

# A sanitized library needs more, and Python cannot load it.
if pytest.found() and get_option('b_sanitize') in ['none', []]
  test('ucx library', pytest, args: [pytest_args, files('test_library.py')], suite: 'ucx', depends: ucx_library,
       env: {'PYTHONDONTWRITEBYTECODE': '1', 'DLFERRY_UCX_LIBRARY': ucx_library.full_path()}, timeout: 120)
endif
