python = import('python').find_installation('python3', pure: false, required: get_option('python'))
if not python.found()
  subdir_done()
endif
if python.language_version().version_compare('< 3.11')
  python_lacks = 'the Python package needs Python 3.11 or later, and @0@ is @1@'.format(python.full_path(),
                                                                                       python.language_version())
elif run_command(python, '-c', 'import nanobind', check: false).returncode() != 0
  python_lacks = 'the Python package needs nanobind 2.12 or later, which @0@ lacks'.format(python.full_path())
endif
if is_variable('python_lacks')
  assert(get_option('python').auto(), python_lacks)
  message(python_lacks)
  subdir_done()
endif
# nanobind uses the stable ABI only from 3.12 on.
limited_api = python.language_version().version_compare('>= 3.12')

# nanobind describes its build only to CMake. These are the settings that its nb_combined.cpp gives for other tools.
nanobind_dir = run_command(python, '-c', 'import nanobind; print(nanobind.__path__[0])', check: true).stdout().strip()
nanobind = declare_dependency(
  compile_args: ['-isystem', nanobind_dir / 'include', '-isystem', nanobind_dir / 'ext/robin_map/include',
                 limited_api ? '-DPy_LIMITED_API=0x030c0000' : [], '-fno-strict-aliasing'],
  dependencies: python.dependency(include_type: 'system'))
nanobind_runtime = static_library('nanobind', nanobind_dir / 'src/nb_combined.cpp', dependencies: nanobind,
                                  cpp_args: ['-DNB_COMPACT_ASSERTIONS', '-ffunction-sections', '-fdata-sections'],
                                  gnu_symbol_visibility: 'hidden', pic: true, override_options: ['warning_level=0'])

python_sources = files('src/array.cpp', 'src/array_format.cpp', 'src/borrow.cpp', 'src/call.cpp', 'src/context.cpp',
                       'src/conversion.cpp', 'src/earlier_transfers.cpp', 'src/event.cpp', 'src/exit.cpp',
                       'src/export.cpp', 'src/interfaces.cpp', 'src/library_streams.cpp', 'src/module.cpp',
                       'src/names.cpp', 'src/numbers.cpp', 'src/operands.cpp', 'src/pickling.cpp', 'src/plan.cpp',
                       'src/plugin.cpp', 'src/producer.cpp', 'src/quantize.cpp', 'src/request.cpp', 'src/stream.cpp',
                       'src/tensor.cpp', 'src/texture.cpp', 'src/transfer.cpp', 'src/video.cpp', 'src/views.cpp',
                       'src/ucx.cpp', 'src/ucx_library.cpp')
# The folder to put on PYTHONPATH to import the package from the build tree.
python_package_dir = meson.current_build_dir()
subdir('dlferry')
if get_option('wheel')
  subdir('wheel')
endif

if pytest.found() and get_option('tests').allowed()
  python_env = pytest_env + {'PYTHONPATH': python_package_dir}
  ucx_tests = meson.current_source_dir() / 'tests/test_ucx.py'
  version_tests = meson.current_source_dir() / 'tests/test_other_versions.py'
  test('python', python, args: ['-m', 'pytest', pytest_args, meson.current_source_dir() / 'tests', '--ignore', ucx_tests,
                                '--ignore', version_tests],
       env: python_env, depends: [python_package, pytest_depends], suite: 'python', timeout: 300)
  # These install packages, so they are in a suite that the bundle leaves behind.
  one_api_env = {}
  if get_option('runtimes') != '' and 'one_api' in plugins
    one_api_env = {'DLFERRY_RUNTIMES': runtimes, 'DLFERRY_ONE_API_PLUGIN': plugins['one_api'].full_path()}
  endif
  test('python with NumPy 1.26 and dpctl', python, args: ['-m', 'pytest', pytest_args, version_tests],
       env: python_env + one_api_env, depends: [python_package, plugin_targets], suite: 'packaging', timeout: 600)
  if is_variable('ucx_library')
    test('python between processes', python, args: ['-m', 'pytest', pytest_args, ucx_tests], env: python_env,
         depends: [python_package, ucx_library, pytest_depends], suite: 'ucx', timeout: 300)
  endif
  test('array formats in the docs', python, args: [files('../../scripts/array_formats.py'), '--check'], env: python_env,
       depends: python_package, suite: 'docs')
  if is_variable('dlferry_command')
    test('compare', python, args: ['-m', 'pytest', pytest_args, meson.project_source_root() / 'bench'], suite: 'python',
         env: python_env + {'DLFERRY_COMMAND': dlferry_command.full_path()},
         depends: [python_package, dlferry_command, pytest_depends], timeout: 900)
  endif
endif
