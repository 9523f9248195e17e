fs = import('fs')

package_dir = get_option('prefix') / python.get_install_dir() / 'dlferry'
python_module = python.extension_module(
  '_native', python_sources, dependencies: [dlferry_dep, nanobind, dependency('dl')], link_with: nanobind_runtime,
  limited_api: limited_api ? '3.12' : '',
  # libgcc stays shared: an exiting interpreter unwinds its threads with the system's copy.
  link_args: ['-static-libstdc++', '-Wl,--exclude-libs,ALL', '-Wl,--gc-sections',
              '-Wl,--wrap=__gxx_personality_v0'],  # src/exit.cpp says why
  install: true, subdir: 'dlferry',
  build_rpath: '$ORIGIN/../../../ucx:' + toolchain_rpath,
  install_rpath: '$ORIGIN' / fs.relative_to(get_option('prefix') / get_option('libdir'), package_dir))

python_package = [python_module]
foreach file : ['__init__.py', '_consumers.py', '_driver.py', '_errors.py', '_interfaces.py', '_native.pyi',
                '_producers.py', 'py.typed', 'ucx.py']
  python_package += fs.copyfile(file)
  python.install_sources(file, subdir: 'dlferry')
endforeach
