# What only a real GPU can prove. On the stand-in, these show that the tests themselves work.
assumption_tests = executable(
  'assumptions', 'affinity_test.cpp', 'assumptions_test.cpp',
  objects: [cuda_tests.extract_objects('application.cpp', 'sm_probe.cpp', '../../support/misuses.cpp'),
            array_tests.extract_objects('arrays.cpp')],
  dependencies: support_dep, override_options: ['optimization=0'])
test('assumptions', assumption_tests, args: ['--rng-seed=1', '--allow-running-no-tests'],
     suite: ['hardware', 'machine'], timeout: 300)
test('assumptions on the stand-in', assumption_tests, args: '--rng-seed=1', suite: ['hardware', 'standin'],
     env: on_standin, depends: standin, timeout: 300)

if is_variable('python_env')
  test('libraries', python, args: ['-m', 'pytest', pytest_args, meson.current_source_dir() / 'libraries'],
       env: {'PYTHONDONTWRITEBYTECODE': '1', 'PYTHONPATH': python_package_dir}, depends: python_package,
       suite: ['hardware', 'python'], timeout: 600)
endif
