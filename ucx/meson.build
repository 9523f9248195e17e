# libdlferry-ucx. It sees only dlferry's public headers.
# src/process.hpp has the same oldest version, for the UCX that is loaded at run time.
ucx = dependency('ucx', version: '>= 1.16', required: get_option('ucx'))
sodium = dependency('libsodium', version: '>= 1.0.18', required: get_option('ucx'))
if not ucx.found() or not sodium.found()
  subdir_done()
endif

ucx_private_headers = include_directories('src')
ucx_internals = static_library(
  'dlferry-ucx-internals',
  'src/api.cpp', 'src/batch.cpp', 'src/call_queue.cpp', 'src/calls.cpp', 'src/channel.cpp', 'src/chunks.cpp',
  'src/connection.cpp', 'src/cuda_lanes.cpp', 'src/error.cpp', 'src/handshake.cpp', 'src/inboxes.cpp',
  'src/key_exchange.cpp', 'src/listener.cpp', 'src/operand.cpp', 'src/options.cpp', 'src/pipeline.cpp',
  'src/process.cpp', 'src/shared_slots.cpp', 'src/socket.cpp', 'src/socket_transport.cpp', 'src/spans.cpp',
  'src/spliced_slots.cpp', 'src/ucx_config.cpp', 'src/ucx_transport.cpp', 'src/view.cpp', 'src/wire.cpp',
  include_directories: public_headers,
  dependencies: [ucx.partial_dependency(includes: true, compile_args: true),
                 sodium.partial_dependency(includes: true, compile_args: true)],
  gnu_symbol_visibility: 'hidden', pic: true)

ucx_version_script = files('dlferry-ucx.map')
ucx_library = shared_library(
  'dlferry-ucx',
  link_whole: ucx_internals,
  dependencies: [dlferry_dep, ucx, sodium, threads, dependency('dl')],
  link_args: [library_link_args, '-Wl,--version-script=' + ucx_version_script[0].full_path()],
  link_depends: ucx_version_script,
  version: meson.project_version(),
  soversion: 0,
  build_rpath: toolchain_rpath,
  install_rpath: '$ORIGIN',
  install: true,
)
alias_target('dlferry-ucx-library', ucx_library)
ucx_dep = declare_dependency(link_with: ucx_library, dependencies: dlferry_dep)
meson.override_dependency('dlferry-ucx', ucx_dep)

configure_file(input: 'dlferry-ucx.pc.in', output: 'dlferry-ucx.pc', install_dir: get_option('libdir') / 'pkgconfig',
               configuration: {'PREFIX': get_option('prefix').replace(' ', '\\ '), 'VERSION': meson.project_version(),
                               'LIBDIR': get_option('libdir')})

if not with_tests.allowed()
  subdir_done()
endif

ucx_example = executable('two_processes', 'two_processes.c', c_args: ['-D_DEFAULT_SOURCE', '-Wpedantic'],
                         dependencies: ucx_dep)
# To ask whether it may read another process, UCX 1.22 reads a few bytes over the iovec that describes that very read. A
# sanitizer then takes those bytes for an address, and reports whatever is there.
ucx_env = get_option('b_sanitize') in ['none', []] ? {} : {'UCX_MODULES': '^cma'}
test('two_processes', ucx_example, env: ucx_env, suite: ['ucx', 'examples'], timeout: 120)
test('two_processes on a UCX that lacks a transport', ucx_example, env: {'UCX_MODULES': '^cma'}, suite: 'ucx',
     timeout: 120)
test('paged_cache', executable('paged_cache', 'paged_cache.c', c_args: ['-D_DEFAULT_SOURCE', '-Wpedantic'],
                               dependencies: ucx_dep),
     env: ucx_env, suite: ['ucx', 'examples'], timeout: 120)
if catch2.found()
  subdir('tests')
endif
