if nvcc.found()
  subdir('standin')
endif
