// Stands in for libcuda, only to say that a program went to the driver, as a static libcudart does.

#include "shim.h"

#define ENTRANCE(name) \
  EXPORTED Word name(void) { return freshet_call(MESSAGE_DRIVER, 0, (Word[ARGUMENTS]){0}, CALLER); }

ENTRANCE(cuInit)
ENTRANCE(cuDriverGetVersion)
ENTRANCE(cuGetProcAddress)
ENTRANCE(cuGetProcAddress_v2)

// A program that relies on the runtime to start the driver calls one of these first. The loader names any other.
ENTRANCE(cuCtxGetCurrent)
ENTRANCE(cuCtxGetDevice)
ENTRANCE(cuDeviceGet)
ENTRANCE(cuDeviceGetAttribute)
ENTRANCE(cuMemAlloc_v2)
ENTRANCE(cuMemGetInfo_v2)
ENTRANCE(cuMemGetAllocationGranularity)
ENTRANCE(cuModuleLoad)
ENTRANCE(cuModuleLoadData)
ENTRANCE(cuModuleLoadDataEx)
ENTRANCE(cuPointerGetAttribute)
ENTRANCE(cuTensorMapEncodeTiled)
