// Stands in for libcuda, only to say that a program went to the driver, as a static libcudart does.

#include "shim.h"

#define ENTRANCE(name) \
  EXPORTED Word name(void) { return freshet_call(MESSAGE_DRIVER, 0, (Word[ARGUMENTS]){0}, CALLER); }

ENTRANCE(cuInit)
ENTRANCE(cuDriverGetVersion)
ENTRANCE(cuGetProcAddress)
ENTRANCE(cuGetProcAddress_v2)
