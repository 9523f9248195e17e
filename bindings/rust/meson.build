# A sanitized library cannot be opened by a program that is not.
if not cargo.found() or not is_variable('standin') or get_option('b_sanitize') != 'none'
  subdir_done()
endif

fs = import('fs')
rust_depends = [dlferry_library, standin, example_plugin]
rust_library_path = [standin_dir, fs.parent(dlferry_library.full_path())]
if is_variable('ucx_library')
  rust_depends += ucx_library
  rust_library_path += fs.parent(ucx_library.full_path())
endif

# The libraries lie in separate folders here, so they are found by soname.
rust_env = environment({
  'CARGO_TARGET_DIR': meson.current_build_dir() / 'target',
  'CC': ' '.join(meson.get_compiler('c').cmd_array()),
  'DLFERRY_EXAMPLE_PLUGIN': example_plugin.full_path(),
  'DLFERRY_LIBRARY': '',
  'LD_LIBRARY_PATH': ':'.join(rust_library_path),
  'STANDIN_GPUS': '2',
})
cargo_args = ['--manifest-path', files('Cargo.toml'), '--locked', '--features=cudarc,half,ndarray']

test('rust', cargo, args: ['test', cargo_args, is_variable('ucx_library') ? [] : ['--', '--skip', 'ucx::']],
     env: rust_env, depends: rust_depends, suite: 'rust', timeout: 900)
if is_variable('ucx_library')
  test('rust between two processes', cargo, args: ['run', cargo_args, '--example', 'two_processes', 'cuda'],
       env: rust_env, depends: rust_depends, suite: 'rust', timeout: 900)
endif

# candle takes minutes to compile. `./dev soak candle` runs this, which as a benchmark stays out of `./dev test`.
benchmark('candle', cargo, args: ['test', cargo_args, '--features=candle', 'candle'], env: rust_env,
          depends: rust_depends, suite: 'candle', timeout: 1800)
