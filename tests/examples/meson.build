test('load_model', python, args: ['-m', 'pytest', pytest_args, files('test_load_model.py')], suite: 'examples',
     env: python_env + {'PYTHONPATH': python_package_dir + ':' + meson.project_source_root() / 'examples'},
     depends: [python_package, standin], timeout: 900)
test('make_texture', python, args: ['-m', 'pytest', pytest_args, files('test_make_texture.py')], suite: 'examples',
     env: python_env + {'PYTHONPATH': python_package_dir + ':' + meson.project_source_root() / 'examples'},
     depends: [python_package, standin], timeout: 120)
