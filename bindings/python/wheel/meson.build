# The binaries of a wheel, side by side in the package. meson-python's own way of carrying a library does not serve: it
# leaves out the link that has the soname, and keeps absolute RPATHs.
patchelf = find_program('patchelf')

carried = [[python_module, import('fs').name(python_module.full_path()), ''],
           [dlferry_library, 'libdlferry.so.0', '']]
if is_variable('ucx_library')
  carried += [[ucx_library, 'libdlferry-ucx.so.0', '']]
endif
foreach name, plugin : plugins
  carried += [[plugin, 'libdlferry-@0@.so'.format(name), 'dlferry-plugins']]
endforeach

foreach binary : carried
  # Unlike a RUNPATH, an RPATH puts the wheel's library before one on LD_LIBRARY_PATH.
  custom_target(input: binary[0], output: binary[1],
                command: [patchelf, '--force-rpath', '--set-rpath', '$ORIGIN', '--output', '@OUTPUT@', '@INPUT@'],
                install: true, install_tag: 'wheel', install_dir: python.get_install_dir() / 'dlferry' / binary[2])
endforeach
