# What a program needs to build against an installed copy: our headers, the dlpack.h that we built with, dlferry.pc and
# a CMake package.
install_subdir('../include/dlferry', install_dir: get_option('includedir'))

# -H lists the headers that a file includes, as ". PATH". The copy gets a folder of its own, because putting
# include/dlferry itself on the search path would let our cuda.h hide NVIDIA's.
included = run_command(cpp.cmd_array(), get_option('cpp_args'), '-H', '-w', '-fsyntax-only', '-xc++',
                       files('../include/dlferry/dlferry.h'), check: true)
install_headers(included.stderr().splitlines()[0].substring(2), subdir: 'dlferry/third_party/dlpack')

configure_file(input: 'dlferry.pc.in', output: 'dlferry.pc', install_dir: get_option('libdir') / 'pkgconfig',
               configuration: {'PREFIX': get_option('prefix').replace(' ', '\\ '), 'VERSION': meson.project_version(),
                               'INCLUDEDIR': get_option('includedir'), 'LIBDIR': get_option('libdir')})

cmake_dir = get_option('libdir') / 'cmake/dlferry'
include_from_lib = import('fs').relative_to(get_option('prefix') / get_option('includedir'),
                                            get_option('prefix') / get_option('libdir'))
foreach name : ['dlferry-config.cmake', 'dlferry-config-version.cmake']
  configure_file(input: name + '.in', output: name, install_dir: cmake_dir, format: 'cmake@',
                 configuration: {'VERSION': meson.project_version(), 'INCLUDE_FROM_LIB': include_from_lib})
endforeach
