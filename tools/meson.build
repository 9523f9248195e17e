cli11 = dependency('CLI11', required: get_option('tools'), include_type: 'system')
json = dependency('nlohmann_json', required: get_option('tools'), include_type: 'system')
if not cli11.found() or not json.found()
  subdir_done()
endif

fs = import('fs')
embedded = configure_file(input: 'bench/embedded.hpp.in', output: 'embedded.hpp',
                          configuration: {'WORKLOADS': fs.read('../bench/workloads.jsonc'),
                                          'PERMUTATIONS': fs.read('../bench/permutations.tsv')})

# Parsing and printing take most of the compile time and none of the measured time.
command_text = static_library('dlferry-text', 'main.cpp', 'info.cpp', 'bench/report.cpp', 'bench/verdict.cpp',
                              'bench/workloads.cpp', embedded,
                              'plugin/check_bytes.cpp', 'plugin/check_jobs.cpp', 'plugin/check_order.cpp',
                              'plugin/check_tensors.cpp', 'plugin/commands.cpp',
                              dependencies: [dlferry_dep, cli11, json], override_options: ['optimization=0'])
dlferry_command = executable(
  'dlferry', 'bench/array.cpp',
  'bench/bench.cpp', 'bench/crew.cpp', 'bench/driver.cpp', 'bench/footprint.cpp', 'bench/limits.cpp',
  'bench/machine.cpp', 'bench/measure.cpp', 'bench/neighbour.cpp', 'bench/pattern.cpp', 'bench/transfer.cpp',
  'plugin/sample.cpp',
  link_with: command_text, dependencies: [dlferry_dep, threads], install: true,
  link_args: ['-static-libstdc++', '-static-libgcc'],
  build_rpath: toolchain_rpath,
  install_rpath: '$ORIGIN' / fs.relative_to(get_option('prefix') / get_option('libdir'),
                                            get_option('prefix') / get_option('bindir')))

if catch2.found()
  pattern_test = executable('pattern-test', 'tests/pattern_test.cpp', dependencies: [catch2, dlferry_dep, threads],
                            objects: dlferry_command.extract_objects('bench/crew.cpp', 'bench/pattern.cpp'),
                            override_options: ['optimization=0'])
  test('bench-pattern', pattern_test, suite: 'tools')
endif
if catch2.found()
  foreach name, plugin : plugins
    test('check-plugin ' + name, dlferry_command, args: ['check-plugin', name == 'rocm' ? rocm_on_standin : plugin],
         suite: 'plugins', timeout: 600, env: with_all_devices, depends: all_devices)
  endforeach
  test('check-plugin on the header of 0.1.0', dlferry_command, suite: 'plugins', timeout: 120,
       args: ['check-plugin', shared_library('oldest-example', '../examples/plugin/example.c', name_prefix: '',
                                             include_directories: '../abi/oldest')])
  test('info with every plugin', dlferry_command, args: ['info'], suite: 'plugins', timeout: 120, env: plugin_test_env,
       depends: all_devices)
endif
if pytest.found() and get_option('tests').allowed()
  test('command', pytest, args: [pytest_args, meson.current_source_dir() / 'tests'], suite: 'tools', timeout: 600,
       env: pytest_env + {'DLFERRY_COMMAND': dlferry_command.full_path()}, depends: [dlferry_command, pytest_depends])
endif
