project('dlferry', 'c', 'cpp', version: '0.2.0', meson_version: '>= 1.4',
        default_options: ['c_std=c99', 'cpp_std=c++20', 'buildtype=release', 'warning_level=2'])

cpp = meson.get_compiler('cpp')
# Contracting a multiply and an add would change how a conversion rounds.
add_project_arguments('-ffp-contract=off', '-Wno-missing-field-initializers', language: 'cpp')

# All that is missing is named at once, since a build under pip may take minutes to get this far.
missing = []
if not cpp.has_header('format')
  missing += 'A C++20 compiler with <format>, such as GCC 13 or later. Name it in CXX.'
endif
if not cpp.compiles('#include <dlpack/dlpack.h>\nstatic_assert(DLPACK_MAJOR_VERSION == 1 && DLPACK_MINOR_VERSION >= 3);',
                    name: 'DLPack 1.3')
  missing += 'DLPack 1.3 or later. Put the folder that holds dlpack/dlpack.h on CPATH.'
endif
libhwy = dependency('libhwy', version: '>= 1.4', method: 'pkg-config', required: false)
if not libhwy.found()
  missing += 'Highway 1.4 or later, and pkg-config. Put the folder that holds libhwy.pc on PKG_CONFIG_PATH.'
endif
nvcc = find_program('nvcc', native: true, required: get_option('cuda').disabled() ? get_option('cuda') : false)
host_only = 'For a library without CUDA, give Meson -Dcuda=disabled, or pip -Csetup-args=-Dcuda=disabled.'
toolkits = 'a CUDA toolkit from 12.8 to 13.x'
if nvcc.found()
  # It says "Cuda compilation tools, release 12.9, V12.9.86".
  nvcc_version = run_command(nvcc, '--version', check: true).stdout().split('release ')[-1].split(',')[0]
  if nvcc_version.version_compare('< 12.8') or nvcc_version.version_compare('>= 14')
    missing += 'nvcc, of @0@. @1@ is version @2@.\n    '.format(toolkits, nvcc.full_path(), nvcc_version) + host_only
  endif
elif get_option('cuda').enabled()
  missing += 'nvcc, of @0@. Put it on PATH.\n    '.format(toolkits) + host_only
elif get_option('cuda').auto()
  warning('nvcc is not on PATH, so this dlferry cannot use CUDA. -Dcuda=disabled says that this is meant.')
endif
if missing.length() > 0
  error('building dlferry needs:\n  - ' + '\n  - '.join(missing) +
        '\nIn a checkout, `./dev install PREFIX` and `./dev dist` fetch all of these. See docs/install.md.')
endif

# Only headers are taken from these: the library links nothing but libc.
highway = declare_dependency(compile_args: '-isystem' + libhwy.get_variable('includedir'))
if nvcc.found()
  # The headers of nvcc's own toolkit, which may not be the only one here. It says INCLUDES="-I/usr/local/cuda/bin/../include".
  # A toolkit whose headers lie in the system's folder says nothing.
  settings = run_command(nvcc, '--dryrun', '-E', '-x', 'cu', '/dev/null', check: true).stderr().split('$ INCLUDES="-I')
  cuda_headers = declare_dependency(
    compile_args: settings.length() > 1 ? '-I' + settings[1].split('"')[0].replace('/bin/../', '/') : [])

  # A GPU also runs the code of an earlier minor version, but Jetson's Orin (87) and Thor (110) are promised only their own.
  gpu_architectures = get_option('gpu_architectures')
  if gpu_architectures == []
    known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
    foreach architecture : ['75', '80', '90', '100', '120'] + (host_machine.cpu_family() == 'aarch64' ? ['87', '110'] : [])
      gpu_architectures += 'sm_' + architecture in known ? architecture : []
    endforeach
  endif
endif
threads = [dependency('threads'), dependency('dl')]

# conda's compiler gives every link an RPATH to its own libraries, among which Highway lies. A target that is installed
# names that folder as its build_rpath, which `meson install` removes as long as the target has an install_rpath.
toolchain_rpath = libhwy.get_variable('libdir', default_value: '')

public_headers = include_directories('include')
subdir('src')
subdir('pkgconfig')
subdir('plugins')

# A project that has ours inside it gets the library and its plugins, and the rest only if it asks.
with_tests = get_option('tests').disable_auto_if(meson.is_subproject())
with_ucx = get_option('ucx').disable_auto_if(meson.is_subproject())
with_tools = get_option('tools').disable_auto_if(meson.is_subproject())
with_python = get_option('python').disable_auto_if(meson.is_subproject())

if with_tests.allowed()
  subdir('examples')
endif
catch2 = dependency('catch2-with-main', version: '>= 3', required: with_tests)
if catch2.found()
  subdir('tests')
endif

# The tests of the command and the Python package run on the stand-in driver, or without it on what the machine has.
pytest = find_program('pytest', required: with_tests)
pytest_args = ['-q', '-p', 'no:cacheprovider']
pytest_env = {'PYTHONDONTWRITEBYTECODE': '1'}
pytest_depends = []
if is_variable('standin')
  pytest_env += {'LD_LIBRARY_PATH': standin_dir, 'STANDIN_GPUS': '2'}
  pytest_depends += standin
endif
if is_variable('mock_plugin')
  pytest_env += {'DLFERRY_MOCK_PLUGIN': mock_plugin.full_path(), 'DLFERRY_EXAMPLE_PLUGIN': example_plugin.full_path()}
  pytest_depends += [mock_plugin, example_plugin]
endif
if with_ucx.allowed()
  subdir('ucx')
endif
if with_tools.allowed()
  subdir('tools')
endif
if with_python.allowed()
  subdir('bindings/python')
endif

# The other bindings are built by their own languages' tools. Meson only runs their tests.
if with_tests.allowed()
  cargo = find_program('cargo', required: false)
  go = find_program('go', required: false)
  julia = find_program('julia', required: false)
  subdir('bindings/cpp')
  subdir('bindings/go')
  subdir('bindings/julia')
  subdir('bindings/rust')
  subdir('tests/packaging')
endif

if is_variable('standin') and is_variable('python_env')
  docs_env = python_env + {'DLFERRY_LIBRARY': dlferry_library.full_path()}
  if is_variable('ucx_library')
    docs_env += {'DLFERRY_UCX_LIBRARY': ucx_library.full_path()}
  endif
  test('docs', python, args: ['-m', 'pytest', pytest_args, files('tests/docs/test_blocks.py')], suite: 'docs',
       env: docs_env, depends: [python_package, standin, get_variable('ucx_library', [])], timeout: 600)
endif

if is_variable('standin')
  subdir('tests/hardware')
  if is_variable('python_env')
    subdir('tests/examples')
    subdir('tests/proof')
  endif
endif

summary({'CUDA': nvcc.found(), 'UCX': is_variable('ucx_library'), 'Command': is_variable('dlferry_command'),
         'Python package': is_variable('python_package'),
         'Plugins': plugins.keys() + (is_variable('vpi_plugin') ? ['vpi'] : [])}, bool_yn: true, list_sep: ' ')
