// The exports of libcudart, of version VERSION. build.ts lists them in exports.h.

#include "shim.h"
#include <string.h>

/**
 * Nearly every argument is an integer or a pointer, and a dim3 takes two words, so one signature serves all.
 * The words past a function's last argument are whatever was there, and are ignored.
 */
#define FORWARD(name, message, how) \
  EXPORTED Word name(Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j) { \
    return how(message, VERSION, (Word[ARGUMENTS]){a, b, c, d, e, f, g, h, i, j}, CALLER); \
  }

#define REFUSE(name, message) \
  EXPORTED Word name(void) { return freshet_call(message, VERSION, none, CALLER); }

/** Each processor passes larger structs in its own way, so these are taken apart here. */
typedef struct { Word width, height, depth; } Extent;
typedef struct { Word address, pitch, width, height; } Pitched;

#define ALLOCATE_3D(name, message) \
  EXPORTED Word name(Word out, Extent size) { \
    return freshet_call(message, VERSION, (Word[ARGUMENTS]){out, size.width, size.height, size.depth}, CALLER); \
  }

#define FILL_3D(name, message) \
  EXPORTED Word name(Pitched to, Word value, Extent size, Word stream) { \
    Word args[ARGUMENTS] = {to.address, to.pitch, to.height, value, size.width, size.height, size.depth, stream}; \
    return freshet_call(message, VERSION, args, CALLER); \
  }

static const Word none[ARGUMENTS];

#include "exports.h"

EXPORTED unsigned __cudaPushCallConfiguration(Word grid, Word grid_z, Word block, Word block_z, Word shared, Word stream) {
  freshet_push((Word[]){grid, grid_z, block, block_z, shared, stream}, CALLER);
  return 0;
}

EXPORTED int __cudaPopCallConfiguration(void *grid, void *block, Word *shared, Word *stream) {
  enum { DIM3_BYTES = 12, MISSING_CONFIGURATION = 52 };
  const Word *values = freshet_pop();
  if (!values) return MISSING_CONFIGURATION;
  memcpy(grid, values, DIM3_BYTES);
  memcpy(block, values + 2, DIM3_BYTES);
  *shared = values[4];
  *stream = values[5];
  return 0;
}

/** A kernel's handle is the address of its stub. */
EXPORTED int __cudaGetKernel(const void **kernel, const void *stub) {
  *kernel = stub;
  return 0;
}

typedef struct { int x, y, z, w, kind; } ChannelFormat;

EXPORTED ChannelFormat cudaCreateChannelDesc(int x, int y, int z, int w, int kind) {
  return (ChannelFormat){x, y, z, w, kind};
}
