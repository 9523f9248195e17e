iverilog = find_program('iverilog', dirs: runtime_tools, required: false)
vvp = find_program('vvp', dirs: runtime_tools, required: false)
# A sanitizer's runtime cannot be loaded into a simulator that was built without it.
if not is_variable('vpi_plugin') or not iverilog.found() or not vvp.found() or get_option('b_sanitize') != 'none'
  subdir_done()
endif

bench_module = shared_module('bench', 'bench.cpp', name_prefix: '', name_suffix: 'vpi', dependencies: [dlferry_dep, threads],
                             cpp_args: ['-isystem', fs.parent(fs.parent(iverilog.full_path())) / 'include/iverilog'],
                             override_options: ['optimization=0'])
bench_design = custom_target(input: 'bench.v', output: 'bench.vvp',
                             command: [iverilog, '-g2012', '-o', '@OUTPUT@', '@INPUT@'], build_by_default: true)
test('vpi on Icarus Verilog', vvp, args: ['-n', '-m', bench_module, bench_design], suite: 'plugins',
     env: plugin_test_env + {'DLFERRY_NUM_THREADS': '4'}, depends: vpi_plugin, timeout: 120)
