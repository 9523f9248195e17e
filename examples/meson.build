libm = meson.get_compiler('c').find_library('m')
examples = {}
foreach name : ['demo', 'normalize', 'offload', 'partition', 'vectorize', 'video_frame']
  examples += {name: executable(name, name + '.c', c_args: ['-D_POSIX_C_SOURCE=200809L', '-Wpedantic'],
                                dependencies: [dlferry_dep, libm])}
endforeach

example_plugin = shared_library('example', 'plugin/example.c', name_prefix: '', c_args: '-Wpedantic',
                                include_directories: public_headers, gnu_symbol_visibility: 'hidden')
