# For tests and tools, this defines:
#   plugins          the plugins that are built, by device name
#   plugin_test_env  the variables with which a program finds them and the runtimes of the option `runtimes`
#   plugin_runtimes  for each plugin, what a program needs to call the same runtime, with `runtime_rpath`
plugin_test_env = {'DLFERRY_PLUGIN_PATH': meson.current_build_dir()}

runtime_folders = []
runtime_includes = []
runtime_search = []
if get_option('runtimes') != ''
  runtimes = get_option('runtimes') / 'main'
  runtime_folders = [runtimes / 'lib']
  runtime_includes = ['-isystem', runtimes / 'include']
  runtime_search = ['-L' + runtimes / 'lib']
  # A warm cache keeps lavapipe from calling LLVM, and so would hide its clash with PoCL on all but a fresh machine.
  plugin_test_env += {'OCL_ICD_VENDORS': runtimes / 'etc/OpenCL/vendors', 'MESA_SHADER_CACHE_DISABLE': 'true',
                      'VK_DRIVER_FILES': runtimes / 'share/vulkan/icd.d'}
endif
runtime_rpath = ':'.join(runtime_folders + [toolchain_rpath])

plugins = {}
plugin_targets = []
plugin_runtimes = {}
exports = files('exports.map')
foreach name, plugin : {
  'opencl': {'sources': ['opencl.cpp'], 'library': 'OpenCL', 'header': 'CL/cl.h'},
  'vulkan': {'sources': ['vulkan/channel.cpp', 'vulkan/gpu.cpp', 'vulkan/plugin.cpp'], 'library': 'vulkan',
             'header': 'vulkan/vulkan.h'},
  'web_gpu': {'sources': ['web_gpu/gpu.cpp', 'web_gpu/plugin.cpp', 'web_gpu/uploader.cpp'], 'library': 'wgpu_native',
              'header': 'wgpu.h'},
  'one_api': {'sources': ['one_api/plugin.cpp'], 'library': 'sycl', 'header': 'sycl/sycl.hpp'},
  'rocm': {'sources': ['rocm/plugin.cpp']},
}
  runtime_links = []
  if 'library' in plugin
    if not cpp.find_library(plugin['library'], dirs: runtime_folders, has_headers: plugin['header'],
                            header_args: runtime_includes, required: get_option(name)).found()
      continue
    endif
    # By name, since wgpu-native has no soname, and the linker would record the whole path of the file.
    runtime_links = [runtime_search, '-l' + plugin['library']]
  elif get_option(name).disabled()
    continue
  endif
  plugin_runtimes += {name: declare_dependency(dependencies: threads, compile_args: runtime_includes,
                                               link_args: runtime_links)}
  # SYCL's interface is C++, so that plugin must share the runtime's standard library. The others hide their own.
  standard_library = name == 'one_api' ? [] : ['-static-libstdc++', '-static-libgcc']
  plugins += {name: shared_module(
    'dlferry-' + name, plugin['sources'], include_directories: public_headers, dependencies: plugin_runtimes[name],
    gnu_symbol_visibility: 'hidden',
    link_args: [standard_library, '-Wl,-z,defs', '-Wl,-z,nodelete', '-Wl,--gc-sections',
                '-Wl,--version-script=' + exports[0].full_path()],
    # HIP must be the machine's own: the one among the runtimes aborts a process that also has their PoCL.
    link_depends: exports, build_rpath: name == 'rocm' ? toolchain_rpath : runtime_rpath,
    install_rpath: '$ORIGIN', install: true, install_dir: get_option('libdir') / 'dlferry-plugins')}
  plugin_targets += plugins[name]
endforeach

# So that ./dev bench can build them all by one name.
alias_target('all-plugins', dlferry_library, plugin_targets)
