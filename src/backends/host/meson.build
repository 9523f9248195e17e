sources += files('allocation.cpp', 'bands.cpp', 'bit_packer.cpp', 'block_passes.cpp', 'caches.cpp', 'conversions.cpp', 'cpu_quota.cpp',
                 'device.cpp', 'layouts.cpp', 'line_transpose.cpp', 'pass_chain.cpp', 'reorder.cpp', 'run.cpp', 'scaling.cpp', 'simd.cpp', 'small_slices.cpp',
                 'threads.cpp', 'tile_plan.cpp',
                 'tiled_job.cpp', 'tiling.cpp', 'transform_tiles.cpp', 'untiled.cpp')
sources += files('block_encoder.cpp', 'textures.cpp')
sources += files('video.cpp', 'video_rows.cpp')
