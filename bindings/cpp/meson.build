# The headers are in include/dlferry. These are their tests.
if not catch2.found()
  subdir_done()
endif

cpp_sources = files('host_test.cpp', 'image_test.cpp', 'options_test.cpp')
cpp_dependencies = [support_dep]
cpp_depends = [example_plugin]
cpp_env = pytest_env + {'DLFERRY_LIBRARY': dlferry_library.full_path(),
                        'DLFERRY_EXAMPLE_PLUGIN': example_plugin.full_path()}
if is_variable('standin')
  cpp_sources += files('cuda_test.cpp')
  cpp_depends += standin
endif
if is_variable('ucx_library')
  cpp_sources += files('ucx_test.cpp')
  cpp_dependencies += ucx_dep
  cpp_depends += ucx_library
  cpp_env += {'DLFERRY_UCX_LIBRARY': ucx_library.full_path()}
endif

cpp_tests = executable('cpp-tests', cpp_sources, dependencies: cpp_dependencies, override_options: ['optimization=0'])
test('cpp', cpp_tests, args: '--rng-seed=1', suite: 'cpp', env: cpp_env, depends: cpp_depends, timeout: 300)
# The page's programs are built as a user's are, so they cannot load a library that has sanitizers.
if is_variable('standin') and pytest.found() and get_option('b_sanitize') == 'none'
  test('cpp page', pytest, args: [pytest_args, files('test_page.py')], suite: 'cpp', env: cpp_env,
       depends: [cpp_depends, dlferry_library], timeout: 300)
endif

benchmark('cpp overhead', executable('cpp-overhead', 'overhead.cpp', dependencies: dlferry_dep), suite: 'cpp')
