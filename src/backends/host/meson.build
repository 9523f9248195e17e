sources += files('cpu_quota.cpp', 'run.cpp', 'threads.cpp')
