// Sends each call to Freshet, on a socket for each thread, and does what the answer says.

#include "shim.h"
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_key_t thread_exit;
static struct sockaddr_un server = {AF_UNIX};
static int lifeline = -1;
/** This process was forked from one that had called CUDA. */
static int inherited;
static PER_THREAD int channel = -1;
static Word arena, arena_bytes, lowest_protected = -1, highest_protected;

/** Registrations are kept until the first real call, and for a forked child to send again. */
static Request *registrations;
static size_t registered, sent, capacity;

enum { NESTED_LAUNCHES = 4 };
static PER_THREAD struct {
  Word values[6], frames[FRAMES];
} *configurations;
static PER_THREAD int depth, room, popped;

static void fail(const char *what) {
  dprintf(2, "freshet: the CUDA shim cannot %s: %s.\n", what, strerror(errno));
  _exit(2);
}

/** A closed socket means that Freshet has gone, and then the program must not stay behind. */
static void transfer(void *data, size_t bytes, int sending) {
  for (char *at = data; bytes > 0;) {
    // Plain `send` and `recv` are the shim's own.
    ssize_t done = sending ? sendto(channel, at, bytes, MSG_NOSIGNAL, NULL, 0) : recvfrom(channel, at, bytes, 0, NULL, NULL);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0 && (errno == EBADF || errno == ENOTSOCK)) fail("use its socket, which the program has closed");
    if (done <= 0) kill(getpid(), SIGKILL);
    at += done;
    bytes -= done;
  }
}

/** Plain `fwrite` is the shim's own, and could start a request in the middle of this answer. */
static void print(FILE *file, size_t bytes) {
  char text[1024];
  flockfile(file);
  for (size_t part; bytes > 0; bytes -= part) {
    part = bytes < sizeof text ? bytes : sizeof text;
    transfer(text, part, 0);
    fwrite_unlocked(text, 1, part, file);
  }
  funlockfile(file);
}

static void protect(Word address, Word bytes, int protection) {
  if (address - arena >= arena_bytes) {
    if (address < lowest_protected) lowest_protected = address;
    if (address + bytes > highest_protected) highest_protected = address + bytes;
  }
  if (mprotect((void *)address, bytes, protection) != 0 && address - arena < arena_bytes) fail("protect memory");
}

int may_be_protected(Word address, Word bytes) {
  return address - arena < arena_bytes || (address < highest_protected && address + bytes > lowest_protected);
}

static Answer exchange(const Request *request) {
  transfer((void *)request, sizeof *request, 1);
  for (Answer answer;;) {
    transfer(&answer, sizeof answer, 0);
    const Word *values = answer.values;
    if (answer.action == ACTION_RETURN) return answer;
    if (answer.action == ACTION_PROTECT) protect(values[0], values[1], values[2]);
    if (answer.action == ACTION_PRINT) print(values[0] == 1 ? stdout : stderr, values[1]);
    if (answer.action == ACTION_EXIT) {
      fflush(stdout);
      _exit(values[0]);
    }
  }
}

static int dial(void) {
  int descriptor = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  while (connect(descriptor, (struct sockaddr *)&server, sizeof server) != 0) {
    if (errno != EINTR) fail("reach `freshet check`");
  }
  return descriptor;
}

static void hang_up(void *unused) {
  close(channel);
  channel = -1;
  free(configurations);
  configurations = NULL;
  room = 0;
}

static void *run_host_functions(void *unused) {
  channel = lifeline;
  for (;;) {
    Answer call = exchange(&(Request){MESSAGE_NEXT_HOST_FUNCTION});
    ((void (*)(Word, Word, Word))call.values[0])(call.values[1], call.values[2], call.values[3]);
  }
  return NULL;
}

/** Reserves the addresses of all CUDA memory. Only pages that are used take any room. */
static int reserve_arena(void) {
  int file = memfd_create("freshet", MFD_CLOEXEC);
  for (Word bytes = (Word)1 << 45; file >= 0 && bytes >= (Word)1 << 28; bytes /= 2) {
    void *at = mmap((void *)((Word)1 << 45), bytes, PROT_NONE, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (at == MAP_FAILED) continue;
    if (ftruncate(file, bytes) != 0) break;
    madvise(at, bytes, MADV_DONTDUMP);
    arena = (Word)at;
    arena_bytes = bytes;
    return file;
  }
  fail("reserve memory");
  return -1;
}

static void start(void) {
  int file = reserve_arena();
  channel = dial();
  struct ucred peer;
  socklen_t size = sizeof peer;
  // Under Yama, this lets Freshet read the program's memory even if it is not an ancestor.
  if (getsockopt(channel, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0) prctl(PR_SET_PTRACER, peer.pid);
  exchange(&(Request){MESSAGE_PROCESS, 0, {getpid(), file, arena, arena_bytes, getpagesize(), (Word)watched}});
  close(file);
  catch_faults();
  lifeline = channel;
  channel = -1;
  sigset_t blocked, before;
  sigfillset(&blocked);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  pthread_t thread;
  if ((errno = pthread_create(&thread, NULL, run_host_functions, NULL))) fail("start a thread");
  pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void join(void) {
  if (channel >= 0) return;
  channel = dial();
  pthread_setspecific(thread_exit, &channel);
  exchange(&(Request){MESSAGE_THREAD, 0, {getpid()}});
}

/** For what is not a CUDA call, and so starts nothing. The answer is 0 if the process has made none. */
Answer ask(const Request *request) {
  if (lifeline < 0) return (Answer){0};
  int saved = errno;
  join();
  Answer answer = exchange(request);
  errno = saved;
  return answer;
}

/** The stack, from `caller` outwards. */
void trace(Word frames[FRAMES], void *caller) {
  void *found[FRAMES + 8];
  int count = backtrace(found, FRAMES + 8), first = 0;
  while (first < count && found[first] != caller) first++;
  frames[0] = (Word)caller;
  for (int i = 1; i < FRAMES; i++) frames[i] = first + i < count ? (Word)found[first + i] : 0;
}

Word freshet_call(Word message, Word version, const Word args[ARGUMENTS], void *caller) {
  Request request = {message, version | (popped ? FLAG_CHEVRONS : 0) | (inherited ? FLAG_FORKED : 0)};
  memcpy(request.args, args, sizeof request.args);
  if (popped) memcpy(request.frames, configurations[depth].frames, sizeof request.frames);
  else trace(request.frames, caller);
  popped = 0;
  pthread_mutex_lock(&lock);
  if (lifeline < 0) start();
  for (; sent < registered; sent++) ask(&registrations[sent]);
  pthread_mutex_unlock(&lock);
  return ask(&request).values[0];
}

/** A fat binary's address serves as its handle, which is the first argument of all its registrations. */
Word freshet_register(Word message, Word version, const Word args[ARGUMENTS], void *caller) {
  pthread_mutex_lock(&lock);
  if (registered == capacity) registrations = realloc(registrations, (capacity = 2 * capacity + 64) * sizeof(Request));
  if (!registrations) fail("allocate memory");
  registrations[registered] = (Request){message, version};
  memcpy(registrations[registered++].args, args, ARGUMENTS * sizeof(Word));
  pthread_mutex_unlock(&lock);
  return args[0];
}

Word freshet_unregister(Word message, Word version, const Word args[ARGUMENTS], void *caller) {
  pthread_mutex_lock(&lock);
  size_t kept = 0, kept_sent = 0;
  for (size_t i = 0; i < registered; i++) {
    if (registrations[i].args[0] == args[0]) continue;
    kept_sent += i < sent;
    registrations[kept++] = registrations[i];
  }
  registered = kept;
  sent = kept_sent;
  pthread_mutex_unlock(&lock);
  return ask(&(Request){message, version, {args[0]}}).values[0];
}

/** `<<<…>>>` pushes at the program's own line, and launches from a stub, so the stack is taken here. */
void freshet_push(const Word configuration[6], void *caller) {
  if (depth == room) configurations = realloc(configurations, (room += NESTED_LAUNCHES) * sizeof *configurations);
  if (!configurations) fail("allocate memory");
  memcpy(configurations[depth].values, configuration, sizeof configurations->values);
  trace(configurations[depth++].frames, caller);
}

const Word *freshet_pop(void) {
  popped = depth > 0;
  return popped ? configurations[--depth].values : NULL;
}

/** A forked child starts afresh, and must not keep its parent's sockets open. */
static void forget_parent(void) {
  inherited |= lifeline >= 0;
  if (lifeline >= 0) close(lifeline);
  if (channel >= 0 && channel != lifeline) close(channel);
  lifeline = channel = -1;
  sent = watched[0] = 0;
  pthread_mutex_init(&lock, NULL);
}

static void say_goodbye(int status, void *unused) {
  ask(&(Request){MESSAGE_EXIT, 0, {status}});
}

__attribute__((constructor)) static void prepare(void) {
  const char *path = getenv(SOCKET_VARIABLE);
  if (path) strncpy(server.sun_path, path, sizeof server.sun_path - 1);
  pthread_key_create(&thread_exit, hang_up);
  pthread_atfork(NULL, NULL, forget_parent);
  on_exit(say_goodbye, NULL);
}
