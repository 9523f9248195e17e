sources += files('catalog.cpp', 'context.cpp', 'file.cpp', 'registry.cpp', 'runs.cpp')
