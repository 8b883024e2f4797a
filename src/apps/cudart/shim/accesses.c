// Tells Freshet of the host's own accesses: faults on protected pages, system calls on them, and frees of copied memory.

#include "shim.h"
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <ucontext.h>
#include <unistd.h>

volatile Word watched[1 + WATCHED];

static int catching;
/** The program's own handlers of SIGSEGV and SIGTRAP, which get the signals that are not ours. */
static struct sigaction theirs[2];

/** The pages to protect again once one instruction has run. */
enum { MOST_STEPPED = 8 };
static PER_THREAD Answer stepped[MOST_STEPPED];
static PER_THREAD int stepping;

#if defined(__x86_64__)
enum { CAN_STEP = 1, TRAP_FLAG = 0x100 };
static Word counter_of(mcontext_t *state) { return state->gregs[REG_RIP]; }
static int is_write(mcontext_t *state) { return (state->gregs[REG_ERR] & 2) != 0; }
static void set_stepping(mcontext_t *state, int on) {
  state->gregs[REG_EFL] = (state->gregs[REG_EFL] & ~TRAP_FLAG) | (on ? TRAP_FLAG : 0);
}
#elif defined(__aarch64__)
enum { CAN_STEP = 0, SYNDROME_RECORD = 0x45535201 };
static Word counter_of(mcontext_t *state) { return state->pc; }
static int is_write(mcontext_t *state) {
  for (uint32_t *record = (uint32_t *)state->__reserved; record[0]; record += record[1] / 4) {
    if (record[0] == SYNDROME_RECORD) return (record[2] >> 6) & 1;
  }
  return 1;
}
static void set_stepping(mcontext_t *state, int on) {}
#else
#error "CUDA programs run on x86-64 and AArch64."
#endif

static int install(int number, const struct sigaction *action, struct sigaction *before) {
  HIDDEN(sigaction);
  return next(number, action, before);
}

static void pass_on(int number, siginfo_t *info, void *context) {
  struct sigaction *action = &theirs[number == SIGTRAP], handler = *action;
  if (handler.sa_handler == SIG_DFL || handler.sa_handler == SIG_IGN) {
    install(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    raise(number);
    return;
  }
  if (handler.sa_flags & SA_RESETHAND) action->sa_handler = SIG_DFL;
  if (handler.sa_flags & SA_SIGINFO) handler.sa_sigaction(number, info, context);
  else handler.sa_handler(number);
}

static void on_fault(int number, siginfo_t *info, void *context) {
  mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
  Request request = {MESSAGE_FAULT, 0, {(Word)info->si_addr, is_write(state), CAN_STEP && stepping < MOST_STEPPED}};
  trace(request.frames, (void *)counter_of(state));
  // Every other frame is the address after an instruction.
  request.frames[0]++;
  Answer answer = info->si_code > 0 ? ask(&request) : (Answer){0};
  if (answer.values[0] == FAULT_FOREIGN) pass_on(number, info, context);
  if (answer.values[0] != FAULT_STEP) return;
  stepped[stepping++] = answer;
  set_stepping(state, 1);
}

static void on_step(int number, siginfo_t *info, void *context) {
  if (!stepping) return pass_on(number, info, context);
  set_stepping(&((ucontext_t *)context)->uc_mcontext, 0);
  while (stepping > 0) {
    const Word *values = stepped[--stepping].values;
    mprotect((void *)values[1], values[2], values[3]);
  }
}

void catch_faults(void) {
  if (catching) return;
  install(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK}, &theirs[0]);
  install(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, &theirs[1]);
  catching = 1;
}

static int is_caught(int number) { return catching && (number == SIGSEGV || number == SIGTRAP); }

/** Test frameworks install handlers of their own, which would take a protected page for a crash. */
EXPORTED int sigaction(int number, const struct sigaction *action, struct sigaction *before) {
  if (!is_caught(number)) return install(number, action, before);
  struct sigaction replaced = theirs[number == SIGTRAP];
  if (action) theirs[number == SIGTRAP] = *action;
  if (before) *before = replaced;
  return 0;
}

EXPORTED sighandler_t signal(int number, sighandler_t handler) {
  HIDDEN(signal);
  if (!is_caught(number)) return next(number, handler);
  struct sigaction before;
  sigaction(number, &(struct sigaction){.sa_handler = handler}, &before);
  return before.sa_handler;
}

/** A fault on a protected page would kill a thread that blocks all signals, as workers often do. */
#define MASK(name) \
  EXPORTED int name(int how, const sigset_t *set, sigset_t *before) { \
    HIDDEN(name); \
    if (!set || how == SIG_UNBLOCK) return next(how, set, before); \
    sigset_t rest = *set; \
    sigdelset(&rest, SIGSEGV); \
    sigdelset(&rest, SIGTRAP); \
    return next(how, &rest, before); \
  }

MASK(pthread_sigmask)
MASK(sigprocmask)

static Word tell(Word message, const void *address, Word bytes, Word writes, void *caller) {
  Request request = {message, 0, {(Word)address, bytes, writes}};
  trace(request.frames, caller);
  return ask(&request).values[0];
}

/**
 * A system call fails on a protected page, where an instruction would fault, so Freshet hears of it first. Another
 * thread's launch may protect the page again at any time, so the call gets a second mapping where there can be one.
 */
static void *open_view(const void *data, Word bytes, Word writes, void *caller) {
  if (!may_be_protected((Word)data, bytes) || !tell(MESSAGE_TRANSFER, data, bytes, writes, caller)) return (void *)data;
  Word skip = (Word)data % getpagesize();
  char *view = mremap((char *)data - skip, 0, skip + bytes, MREMAP_MAYMOVE);
  if (view == MAP_FAILED) return (void *)data;
  mprotect(view, skip + bytes, PROT_READ | PROT_WRITE);
  return view + skip;
}

static void close_view(void *view, const void *data, Word bytes) {
  if (view == data) return;
  Word skip = (Word)view % getpagesize();
  munmap((char *)view - skip, skip + bytes);
}

#define TRANSFER(type, name, parameters, arguments, bytes, writes) \
  EXPORTED type name parameters { \
    HIDDEN(name); \
    const void *given = data; \
    data = open_view(given, bytes, writes, CALLER); \
    type result = next arguments; \
    close_view((void *)data, given, bytes); \
    return result; \
  }

TRANSFER(ssize_t, read, (int file, void *data, size_t bytes), (file, data, bytes), bytes, 1)
TRANSFER(ssize_t, write, (int file, const void *data, size_t bytes), (file, data, bytes), bytes, 0)
TRANSFER(ssize_t, pread, (int file, void *data, size_t bytes, off_t at), (file, data, bytes, at), bytes, 1)
TRANSFER(ssize_t, pread64, (int file, void *data, size_t bytes, off_t at), (file, data, bytes, at), bytes, 1)
TRANSFER(ssize_t, pwrite, (int file, const void *data, size_t bytes, off_t at), (file, data, bytes, at), bytes, 0)
TRANSFER(ssize_t, pwrite64, (int file, const void *data, size_t bytes, off_t at), (file, data, bytes, at), bytes, 0)
TRANSFER(ssize_t, recv, (int file, void *data, size_t bytes, int flags), (file, data, bytes, flags), bytes, 1)
TRANSFER(ssize_t, send, (int file, const void *data, size_t bytes, int flags), (file, data, bytes, flags), bytes, 0)
TRANSFER(size_t, fread, (void *data, size_t size, size_t n, FILE *file), (data, size, n, file), size * n, 1)
TRANSFER(size_t, fwrite, (const void *data, size_t size, size_t n, FILE *file), (data, size, n, file), size * n, 0)

/** C++ streams write large arrays with this. */
EXPORTED ssize_t writev(int file, const struct iovec *parts, int count) {
  HIDDEN(writev);
  if (count <= 0 || count > UIO_MAXIOV) return next(file, parts, count);
  struct iovec views[count];
  for (int i = 0; i < count; i++) {
    views[i] = (struct iovec){open_view(parts[i].iov_base, parts[i].iov_len, 0, CALLER), parts[i].iov_len};
  }
  ssize_t result = next(file, views, count);
  for (int i = 0; i < count; i++) close_view(views[i].iov_base, parts[i].iov_base, parts[i].iov_len);
  return result;
}

EXPORTED void free(void *block) {
  static void (*next)(void *);
  static PER_THREAD int finding;
  if (!next) {
    // `dlsym` may itself free something, which is then lost.
    if (finding) return;
    finding = 1;
    next = dlsym(RTLD_NEXT, "free");
  }
  Word bytes = block && watched[0] ? malloc_usable_size(block) : 0;
  for (Word i = 1; bytes > 0 && i <= watched[0]; i++) {
    if (watched[i] - (Word)block >= bytes) continue;
    tell(MESSAGE_FREE, block, bytes, 1, CALLER);
    break;
  }
  next(block);
}
