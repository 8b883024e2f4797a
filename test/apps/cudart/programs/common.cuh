// What the test programs share. Each is a set of cases, and its first argument names the one to run.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda_runtime.h>

#define EXPECT(condition) \
  if (!(condition)) { \
    printf("%s:%d: expected %s\n", __FILE__, __LINE__, #condition); \
    exit(3); \
  }
#define OK(call) EXPECT((call) == cudaSuccess)

struct Case {
  const char *name;
  void (*run)();
  Case *next;
  static inline Case *first;
  Case(const char *name, void (*run)()) : name(name), run(run), next(first) { first = this; }
};

#define CASE(name) \
  static void name(); \
  static Case name##_case(#name, name); \
  static void name()

/** The second argument is `fixed`. */
static bool fixed;

constexpr int N = 64;
constexpr size_t BYTES = N * sizeof(int);

__global__ void fill(int *x, int value) { x[threadIdx.x] = value; }
__global__ void twice(const int *x, int *y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
__global__ void add(const int *x, int *total) { atomicAdd(&total[threadIdx.x], x[threadIdx.x]); }

static int *deviceInts(int count = N) {
  int *x;
  OK(cudaMalloc(&x, count * sizeof(int)));
  return x;
}

static int *pinnedInts(int count = N) {
  int *x;
  OK(cudaMallocHost(&x, count * sizeof(int)));
  return x;
}

static int *managedInts(int count = N) {
  int *x;
  OK(cudaMallocManaged(&x, count * sizeof(int)));
  return x;
}

static int *pooledInts(cudaStream_t stream) {
  int *x;
  OK(cudaMallocAsync(&x, BYTES, stream));
  return x;
}

static cudaStream_t newStream(unsigned flags = cudaStreamNonBlocking) {
  cudaStream_t stream;
  OK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

static cudaEvent_t newEvent() {
  cudaEvent_t event;
  OK(cudaEventCreate(&event));
  return event;
}

static void order(cudaStream_t first, cudaStream_t second) {
  cudaEvent_t event = newEvent();
  OK(cudaEventRecord(event, first));
  OK(cudaStreamWaitEvent(second, event));
}

/** Null if the capture failed. */
static cudaGraphExec_t endCapture(cudaStream_t stream) {
  cudaGraph_t graph;
  cudaGraphExec_t instance = nullptr;
  if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) OK(cudaGraphInstantiate(&instance, graph));
  return instance;
}

/** Waits for the device, and gives an element. */
static int fetch(const int *x) {
  int value;
  OK(cudaDeviceSynchronize());
  OK(cudaMemcpy(&value, x, sizeof value, cudaMemcpyDefault));
  return value;
}

/** With `all`, it runs every case. A reset then frees what each has left. */
int main(int count, char **args) {
  fixed = count > 2 && !strcmp(args[2], "fixed");
  int found = 0;
  for (Case *one = Case::first; one; one = one->next) {
    if (strcmp(args[1], one->name) && strcmp(args[1], "all")) continue;
    found++;
    one->run();
    for (int device = 1; device >= 0; device--) {
      if (cudaSetDevice(device) == cudaSuccess) cudaDeviceReset();
    }
  }
  EXPECT(found);
}
