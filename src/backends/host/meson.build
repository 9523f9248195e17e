sources += files('allocation.cpp', 'cpu_quota.cpp', 'run.cpp', 'threads.cpp')
