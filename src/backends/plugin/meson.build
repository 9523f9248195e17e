sources += files('catalog.cpp', 'context.cpp', 'file.cpp', 'registry.cpp', 'routes.cpp', 'runs.cpp', 'strided_job.cpp')
