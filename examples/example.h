/* What the examples share. */
#pragma once
#include <dlferry/dlferry.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Ends the program if a call failed. */
static inline void check(dlf_error *error) {
  if (error) {
    fprintf(stderr, "%s\n", dlf_error_message(error));
    dlf_error_release(error);
    exit(EXIT_FAILURE);
  }
}

/* The first GPU, or NULL after saying why there is none. */
static inline dlf_context *open_gpu(void) {
  dlf_context *gpu;
  dlf_error *error = dlf_context_open("cuda", &gpu);
  if (dlf_error_code(error) != DLF_ERROR_UNAVAILABLE) {
    check(error);
    return gpu;
  }
  printf("No GPU: %s\n", dlf_error_message(error));
  dlf_error_release(error);
  return NULL;
}

static inline dlf_context *open_context(const char *name) {
  dlf_context *context;
  check(dlf_context_open(name, &context));
  return context;
}

static inline dlf_tensor *allocate(dlf_context *context, const char *type, int32_t ndim, const int64_t *shape) {
  DLDataType dtype;
  dlf_tensor *tensor;
  check(dlf_dtype_parse(type, &dtype));
  check(dlf_tensor_alloc(context, &dtype, ndim, shape, &tensor));
  return tensor;
}

/* The value of a finite float16, worked out without the library so that it can check it. */
static inline float float16_value(uint16_t code) {
  const int exponent = code >> 10 & 31, mantissa = code & 1023;
  const float magnitude = exponent ? ldexpf((float)(1024 + mantissa), exponent - 25) : ldexpf((float)mantissa, -24);
  return code >> 15 ? -magnitude : magnitude;
}

static inline double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Prints the verdict, and returns the program's exit status. */
static inline int report(long wrong, long count) {
  printf("Checked %ld values: %ld wrong\n", count, wrong);
  return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
