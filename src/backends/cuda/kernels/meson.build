# Each architecture gets machine code. The newest PTX goes in too, for later GPUs. The kernels use no instruction newer
# than sm_90, so later architectures share its PTX, which saves their slowest step.
newest_ptx = 0
ptx_codes = {}
foreach architecture : gpu_architectures
  ptx = architecture.to_int() < 90 ? architecture : '90'
  ptx_codes += {ptx: ptx_codes.get(ptx, []) + ['sm_' + architecture]}
  newest_ptx = ptx.to_int() > newest_ptx ? ptx.to_int() : newest_ptx
endforeach
assert(newest_ptx >= 75, 'gpu_architectures must name an SM version of 75 or later, such as 90')
gencode = []
foreach ptx, codes : ptx_codes
  embedded = codes + (ptx.to_int() == newest_ptx ? ['compute_' + ptx] : [])
  gencode += '-gencode=arch=compute_@0@,code=[@1@]'.format(ptx, ','.join(embedded))
endforeach

# -c changes nothing for nvcc, but without it ccache takes the command for a link. ccache must go by the dependency file,
# since preprocessing would show it the source of only one architecture.
ccache = find_program('ccache', required: false)
fatbin = custom_target('fatbin', input: 'kernels.cu', output: 'kernels.fatbin', depfile: 'kernels.fatbin.d',
                       env: {'CCACHE_DEPEND': '1'},
                       command: [ccache.found() ? ccache : [], nvcc, '-c', '-fatbin', '-std=c++20', gencode,
                                 '--fmad=false', '--expt-relaxed-constexpr', '-Xfatbin=-compress-all',
                                 '-Wno-deprecated-gpu-targets', get_option('werror') ? '-Werror=all-warnings' : [],
                                 '-I' + meson.project_source_root() / 'src',
                                 '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'])

# A step of its own, because a compiler's dependency file omits what the assembler includes. For the same reason
# ccache would give an old image.
sources += custom_target('kernel-image', input: ['image.S', fatbin], output: 'image.o', env: {'CCACHE_DISABLE': '1'},
                         command: [cpp.cmd_array(), '-c', '-DDLF_FATBIN="@INPUT1@"', '@INPUT0@', '-o', '@OUTPUT@'])
sources += files('cast.cpp', 'fit.cpp', 'fit_bricks.cpp', 'launch.cpp', 'launch_transforms.cpp', 'layout.cpp',
                 'payload.cpp', 'plan_blocks.cpp', 'plan_general.cpp', 'plan_tuned.cpp')
