# Here each target gets seeded random inputs. `./dev soak fuzz` builds the same sources with libFuzzer.
any_table = shared_module('any-table', 'any_table.c', name_prefix: '', include_directories: public_headers)
# Unoptimised, since that compiles in half the time and the work is elsewhere.
seeded = static_library('seeded', 'descriptor.cpp', 'seeded.cpp', 'target.cpp', dependencies: support_dep,
                        override_options: ['optimization=0'])
# The parser of dlferry-ucx needs no UCX.
ucx_src = '../../ucx/src'
wire_dep = declare_dependency(sources: files(ucx_src / 'chunks.cpp', ucx_src / 'error.cpp', ucx_src / 'wire.cpp'),
                              include_directories: ucx_src)
foreach name, needs : {'names': [], 'plugins': internals_dep, 'structs': [], 'tensors': [], 'wire': wire_dep}
  target = executable('fuzz-' + name, name + '.cpp', link_whole: seeded, override_options: ['optimization=0'],
                      dependencies: [support_dep, needs])
  test('fuzz ' + name, target, args: '20000', suite: 'fuzz', timeout: 600,
       env: get_variable('on_standin', {}) + {'DLFERRY_ANY_TABLE_PLUGIN': any_table.full_path(),
                                              'DLFERRY_PLUGIN_PATH': '', 'STANDIN_MEMORY_MIB': '256',
                                              'MALLOC_PERTURB_': '0'}, # filling whole arrays would take most of the time
       depends: [any_table, get_variable('standin', [])])
endforeach
