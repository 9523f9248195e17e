mock_plugin = shared_library('mock', 'mock_slots.cpp', 'mock_table.cpp', name_prefix: '', dependencies: threads,
                             include_directories: [public_headers, test_headers], gnu_symbol_visibility: 'hidden',
                             override_options: ['optimization=1'])
plugin_files = {
  'MOCK_PLUGIN': mock_plugin,
  'EXAMPLE_PLUGIN': example_plugin,
  'OTHER_MAJOR_PLUGIN': shared_library('other-major', 'entry.c', c_args: '-DENTRY=dlf_plugin_v2'),
  'NO_PLUGIN': shared_library('no-plugin', 'entry.c', c_args: '-DENTRY=something_else'),
}
plugin_paths = []
plugin_targets = []
foreach macro, file : plugin_files
  plugin_paths += '-D@0@="@1@"'.format(macro, file.full_path())
  plugin_targets += file
endforeach

# Unoptimised, since assertions are slow to compile and the work is elsewhere.
plugin_tests = executable('plugin', 'catalog_test.cpp', 'context_test.cpp', 'jobs_test.cpp', 'plugin_memory.cpp',
                          'random_test.cpp', 'registry_test.cpp', 'route_test.cpp', cpp_args: plugin_paths,
                          dependencies: support_dep, override_options: ['optimization=0'])
test('plugin interface', plugin_tests, args: ['--rng-seed=1', '[plugin]'], suite: 'plugins', timeout: 600,
     env: get_variable('on_standin', {}), depends: [plugin_targets, get_variable('standin', [])])

# They are opened in this order, since lavapipe must start before PoCL.
tested_plugins = []
foreach name : plugins.keys()
  tested_plugins = name == 'vulkan' ? [name] + tested_plugins : tested_plugins + [name]
endforeach

# Every plugin finds a device here, if ./dev has installed the runtimes: CUDA and ROCm get their stand-ins.
with_all_devices = get_variable('on_standin', {}) + plugin_test_env + {
  'LD_LIBRARY_PATH': [get_variable('standin_dir', []), get_variable('hip_standin_dir', [])],
  'DLFERRY_TEST_PLUGINS': ' '.join(tested_plugins + ('rocm' in plugins ? ['rocm_host'] : [])),
}
all_devices = [get_variable('standin', []), get_variable('hip_standin', [])]
foreach name, plugin : plugins
  all_devices += plugin
endforeach
if get_option('runtimes') != ''
  test('every pair of plugins', plugin_tests, args: ['--rng-seed=1', '[runtimes]'], suite: 'plugins', timeout: 600,
       env: with_all_devices, depends: [example_plugin, all_devices])
endif
