# For tests and tools, this defines:
#   plugins          the plugins that are built, by device name
#   plugin_test_env  the variables with which a program finds them and the runtimes of the option `runtimes`
#   plugin_runtimes  for each plugin, what a program needs to call the same runtime
plugin_folder = get_option('libdir') / 'dlferry-plugins'
plugin_test_env = {'DLFERRY_PLUGIN_PATH': meson.current_build_dir()}

runtime_folders = []
runtime_includes = []
if get_option('runtimes') != ''
  runtimes = get_option('runtimes') / 'main'
  runtime_folders = [runtimes / 'lib']
  runtime_includes = ['-isystem', runtimes / 'include']
  plugin_test_env += {'OCL_ICD_VENDORS': runtimes / 'etc/OpenCL/vendors',
                      'VK_DRIVER_FILES': runtimes / 'share/vulkan/icd.d'}
endif

plugins = {}
plugin_runtimes = {}
exports = files('exports.map')
foreach name, plugin : {
  'opencl': {'library': 'OpenCL', 'header': 'CL/cl.h', 'sources': ['opencl.cpp']},
}
  library = cpp.find_library(plugin['library'], dirs: runtime_folders, has_headers: plugin['header'],
                             header_args: runtime_includes, required: get_option(name))
  if not library.found()
    continue
  endif
  runtime = declare_dependency(dependencies: [library, threads], compile_args: runtime_includes)
  plugin_runtimes += {name: runtime}
  plugins += {name: shared_module(
    'dlferry-' + name, plugin['sources'], include_directories: public_headers, dependencies: runtime,
    gnu_symbol_visibility: 'hidden',
    link_args: ['-static-libstdc++', '-static-libgcc', '-Wl,-z,nodelete', '-Wl,--gc-sections',
                '-Wl,--version-script=' + exports[0].full_path()],
    link_depends: exports, install: true, install_dir: plugin_folder)}
endforeach
