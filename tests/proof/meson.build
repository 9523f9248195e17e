if not is_variable('dlferry_command')
  subdir_done()
endif

# It gathers a bundle from this build, so it needs all that goes into one.
bundled = [python_package, dlferry_command, pytest_depends, contract, cuda_tests, array_tests, assumption_tests, host_tests]
foreach name, example : examples
  bundled += example
endforeach
test('proof', python, args: ['-m', 'pytest', pytest_args, meson.current_source_dir()], suite: 'proof',
     env: {'PYTHONDONTWRITEBYTECODE': '1', 'DLFERRY_BUILD': meson.project_build_root(),
           'PYTHONPATH': meson.project_source_root() / 'scripts'},
     depends: [bundled, get_variable('pattern_test', []), get_variable('one_gpu', [])], timeout: 900)
