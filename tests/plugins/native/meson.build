# The plugins, as seen by a program that calls the runtimes itself.
plugin_sources = include_directories('../../../plugins')
# With the runtimes that ./dev installs, a missing device is a failure and no reason to skip.
native_env = plugin_test_env + (get_option('runtimes') == '' ? {} : {'DLFERRY_TEST_RUNTIMES': '1'})
application_test = static_library('application_test', 'application_test.cpp', 'jobs_test.cpp',
                                  dependencies: support_dep, override_options: ['optimization=1'])

application_runtimes = plugin_runtimes
if 'rocm' in plugins
  # Never installed. The plugin uses it in a program that has loaded it.
  hip_standin = shared_library('amdhip64', 'hip_standin.cpp', include_directories: plugin_sources, soversion: 7,
                               dependencies: threads, override_options: ['optimization=1'])
  hip_standin_dir = meson.current_build_dir()
  # For programs that do not load it themselves.
  rocm_on_standin = shared_module('rocm-on-standin', objects: plugins['rocm'].extract_all_objects(recursive: false),
                                  link_with: hip_standin, dependencies: threads, override_options: ['b_asneeded=false'])
  application_runtimes += {'rocm': declare_dependency(link_with: hip_standin)}

  if get_option('runtimes') != ''
    test('rocm on its own runtime', executable('rocm_runtime_test', 'rocm_runtime_test.cpp', dependencies: support_dep,
                                               include_directories: plugin_sources, build_rpath: runtime_rpath,
                                               override_options: ['optimization=0']),
         suite: 'plugins', env: plugin_test_env, depends: plugins['rocm'], timeout: 120)
  endif
endif

if ('opencl' in plugins and 'one_api' in plugins and 'vulkan' in plugins and 'web_gpu' in plugins
    and get_option('runtimes') != '')
  test('runtimes together', executable('together_test', 'together_test.cpp', dependencies: support_dep,
                                       override_options: ['optimization=0']),
       suite: 'plugins', env: plugin_test_env, depends: plugin_targets, timeout: 120)
endif

test('launches', executable('launches_test', 'launches_test.cpp', launches, include_directories: plugin_sources,
                            dependencies: support_dep, override_options: ['optimization=0']),
     args: '--rng-seed=1', suite: 'plugins')

# The layer's own description names its library without a folder, and its folder cannot go on the loader's path.
validation_env = {}
layer = get_option('runtimes') / 'tools/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json'
if get_option('runtimes') != '' and fs.exists(layer) and get_option('b_sanitize') == 'none'
  configure_file(output: 'validation.json', capture: true,
                 command: ['sed', 's|"libVkLayer|"@0@/tools/lib/libVkLayer|'.format(get_option('runtimes')), layer])
  validation_env = {'VK_LAYER_PATH': meson.current_build_dir(), 'VK_INSTANCE_LAYERS': 'VK_LAYER_KHRONOS_validation',
                    'VK_KHRONOS_VALIDATION_DEBUG_ACTION': 'VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK',
                    'VK_KHRONOS_VALIDATION_REPORT_FLAGS': 'error', 'VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING': 'false'}
endif

fault_sweep = static_library('fault_sweep', 'fault_sweep.cpp', dependencies: support_dep,
                             override_options: ['optimization=0'])
foreach name, plugin : plugins
  if name == 'opencl' or (name == 'vulkan' and glslang.found())
    test(name + ' with failing calls',
         executable(name + '_faults', name + '_faults.cpp', link_whole: fault_sweep, build_rpath: runtime_rpath,
                    dependencies: [support_dep, application_runtimes[name]], override_options: ['optimization=0', 'b_asneeded=false']),
         suite: 'plugins', env: native_env, depends: plugin, timeout: 300)
  endif
  program = executable(name + '_test', name + '_test.cpp', include_directories: plugin_sources,
                       link_whole: application_test, dependencies: [support_dep, application_runtimes[name]],
                       build_rpath: runtime_rpath, override_options: ['optimization=0'])
  test(name + ' with an application', program, args: '--rng-seed=1', suite: 'plugins', depends: plugin, timeout: 300,
       env: native_env + (name == 'vulkan' ? validation_env : {}))
endforeach
