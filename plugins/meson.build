# For tests and tools, this defines:
#   plugins          the plugins that are built, by device name, but for vpi, which has a device only in a simulator
#   vpi_plugin       that one, if it is built
#   runtime_tools    the folders in which to look for the programs of runtimes/tools.yml
#   plugin_test_env  the variables with which a program finds them and the runtimes of the option `runtimes`
#   plugin_runtimes  for each plugin, what a program needs to call the same runtime, with `runtime_rpath`
plugin_test_env = {'DLFERRY_PLUGIN_PATH': meson.current_build_dir()}

runtime_folders = []
runtime_includes = []
runtime_search = []
runtime_tools = []
if get_option('runtimes') != ''
  runtimes = get_option('runtimes') / 'main'
  runtime_tools = [get_option('runtimes') / 'tools/bin']
  runtime_folders = [runtimes / 'lib']
  runtime_includes = ['-isystem', runtimes / 'include']
  runtime_search = ['-L' + runtimes / 'lib']
  # A warm cache keeps lavapipe from calling LLVM, and so would hide its clash with PoCL on all but a fresh machine.
  plugin_test_env += {'OCL_ICD_VENDORS': runtimes / 'etc/OpenCL/vendors', 'MESA_SHADER_CACHE_DISABLE': 'true',
                      'VK_DRIVER_FILES': runtimes / 'share/vulkan/icd.d'}
endif
runtime_rpath = ':'.join(runtime_folders + [toolchain_rpath])

fs = import('fs')
launches = files('jobs/launches.cpp')
kernel_sources = configure_file(input: 'jobs/kernel_sources.hpp.in', output: 'kernel_sources.hpp',
                                configuration: {'OPENCL': fs.read('jobs/kernel.cl'),
                                                'WGSL': fs.read('web_gpu/kernel.wgsl')})

glslang = find_program('glslangValidator', 'glslang', dirs: runtime_tools, native: true,
                       required: get_option('vulkan').enabled())
spirv = []
foreach bytes : glslang.found() ? ['1', '2', '4', '8', '16'] : []
  spirv += custom_target(input: 'vulkan/kernel.comp', output: f'spirv_@bytes@.h',
                         command: [glslang, '--quiet', '--target-env', 'vulkan1.1', '-DUNIT_BYTES=' + bytes,
                                   '--vn', 'spirv_' + bytes, '-o', '@OUTPUT@', '@INPUT@'])
endforeach

plugins = {}
plugin_targets = []
plugin_runtimes = {}
exports = files('exports.map')
foreach name, plugin : {
  'opencl': {'sources': ['opencl/plugin.cpp', launches], 'library': 'OpenCL', 'header': 'CL/cl.h'},
  'vulkan': {'sources': ['vulkan/channel.cpp', 'vulkan/gpu.cpp', 'vulkan/kernel.cpp', 'vulkan/plugin.cpp', launches,
                         spirv],
             'library': 'vulkan', 'header': 'vulkan/vulkan.h', 'arguments': glslang.found() ? ['-DDLF_HAS_SPIRV'] : []},
  'web_gpu': {'sources': ['web_gpu/gpu.cpp', 'web_gpu/kernel.cpp', 'web_gpu/plugin.cpp', 'web_gpu/uploader.cpp',
                          launches],
              'library': 'wgpu_native', 'header': 'wgpu.h'},
  'one_api': {'sources': ['one_api/plugin.cpp', launches], 'library': 'sycl', 'header': 'sycl/sycl.hpp'},
  'rocm': {'sources': ['rocm/plugin.cpp']},
  'vpi': {'sources': ['vpi/memory.cpp', 'vpi/plugin.cpp']},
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
  module = shared_module(
    'dlferry-' + name, plugin['sources'], include_directories: public_headers, dependencies: plugin_runtimes[name],
    cpp_args: plugin.get('arguments', []), gnu_symbol_visibility: 'hidden',
    link_args: [standard_library, '-Wl,-z,defs', '-Wl,-z,nodelete', '-Wl,--gc-sections',
                '-Wl,--version-script=' + exports[0].full_path()],
    # HIP must be the machine's own: the one among the runtimes aborts a process that also has their PoCL.
    link_depends: exports, build_rpath: name == 'rocm' ? toolchain_rpath : runtime_rpath,
    install_rpath: '$ORIGIN', install: true, install_dir: get_option('libdir') / 'dlferry-plugins')
  plugin_targets += module
  if name == 'vpi'
    vpi_plugin = module
  else
    plugins += {name: module}
  endif
endforeach
if 'vulkan' in plugins and not glslang.found()
  warning('glslang was not found, so the vulkan plugin has no shaders, and its strided copies go through the host')
endif

# So that ./dev bench can build them all by one name.
alias_target('all-plugins', dlferry_library, plugin_targets)
