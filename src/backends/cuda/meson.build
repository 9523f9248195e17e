if nvcc.found()
  sources += files('array.cpp', 'array_jobs.cpp', 'array_rules.cpp', 'context.cpp', 'driver.cpp', 'host_pages.cpp', 'locator.cpp',
                   'memory.cpp', 'partitions.cpp', 'registry.cpp', 'streams.cpp', 'submit.cpp')
  source_dependencies += cuda_headers
  subdir('kernels')
else
  sources += files('absent.cpp')
endif
