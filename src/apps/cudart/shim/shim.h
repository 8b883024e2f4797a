// What the parts of the shim share. The constants in capitals are defined by build.ts, from protocol.ts.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#define EXPORTED __attribute__((visibility("default")))
#define PER_THREAD __thread __attribute__((tls_model("initial-exec")))
#define CALLER __builtin_return_address(0)

/** Declares `next`, the function that this library's `name` hides. */
#define HIDDEN(name) \
  static __typeof__(name) *next; \
  if (!next) next = dlsym(RTLD_NEXT, #name)

typedef uint64_t Word;

typedef struct {
  Word message, flags, args[ARGUMENTS], frames[FRAMES];
} Request;

typedef struct {
  Word action, values[4];
} Answer;

/** Pageable addresses that asynchronous copies have used, and first their count. Freshet writes these itself. */
extern volatile Word watched[1 + WATCHED];

void trace(Word frames[FRAMES], void *caller);
Answer ask(const Request *request);
int may_be_protected(Word address, Word bytes);
void catch_faults(void);

EXPORTED Word freshet_call(Word message, Word version, const Word args[ARGUMENTS], void *caller);
EXPORTED Word freshet_register(Word message, Word version, const Word args[ARGUMENTS], void *caller);
EXPORTED Word freshet_unregister(Word message, Word version, const Word args[ARGUMENTS], void *caller);
EXPORTED void freshet_push(const Word configuration[6], void *caller);
EXPORTED const Word *freshet_pop(void);
