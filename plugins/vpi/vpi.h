/* The part of VPI that the plugin calls, as IEEE 1364 declares it in vpi_user.h. With these the plugin builds without a
 * simulator. */
#pragma once
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vpi_object *vpiHandle;

/* A bit that is set in `bval` is x or z. */
typedef struct s_vpi_vecval {
  uint32_t aval, bval;
} s_vpi_vecval;

typedef struct s_vpi_value {
  int32_t format;
  union {
    int32_t integer;
    s_vpi_vecval *vector;
    double real;
  } value;
} s_vpi_value;

enum { vpiMemory = 29, vpiLeftRange = 79, vpiRightRange = 83, vpiRegArray = 116 };
enum { vpiType = 1, vpiFullName = 3, vpiSize = 4 };
enum { vpiIntVal = 6, vpiRealVal = 7, vpiVectorVal = 9, vpiObjTypeVal = 12, vpiNoDelay = 1 };

int32_t vpi_get(int32_t property, vpiHandle object);
char *vpi_get_str(int32_t property, vpiHandle object);
vpiHandle vpi_handle(int32_t type, vpiHandle object);
vpiHandle vpi_handle_by_index(vpiHandle object, int32_t index);
void vpi_get_value(vpiHandle object, s_vpi_value *value);
vpiHandle vpi_put_value(vpiHandle object, s_vpi_value *value, void *time, int32_t flags);
int32_t vpi_free_object(vpiHandle object);

#ifdef __cplusplus
}
#endif
