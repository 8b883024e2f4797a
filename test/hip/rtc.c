// A stand-in for libhiprtc, for tests only: it compiles HIP C with NVRTC, after prelude.cuh.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <hip/hiprtc.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_OPTIONS 16
#define NVRTC(name, ...)                                                          \
  ({                                                                              \
    __typeof__(&name) call = found(#name);                                        \
    call ? translated(call(__VA_ARGS__)) : HIPRTC_ERROR_INTERNAL_ERROR;           \
  })

__asm__(".pushsection .rodata\nprelude: .incbin \"prelude.cuh\"\n.byte 0\n.popsection");
extern const char prelude[] __attribute__((visibility("hidden")));

static void* found(const char* symbol) {
  void* library = dlopen("libnvrtc.so.13", RTLD_NOW);
  if (!library) library = dlopen("libnvrtc.so.12", RTLD_NOW);
  return library ? dlsym(library, symbol) : NULL;
}

static hiprtcResult translated(nvrtcResult result) {
  if (result == NVRTC_SUCCESS) return HIPRTC_SUCCESS;
  return result == NVRTC_ERROR_COMPILATION ? HIPRTC_ERROR_COMPILATION : HIPRTC_ERROR_INTERNAL_ERROR;
}

const char* hiprtcGetErrorString(hiprtcResult result) {
  return result == HIPRTC_SUCCESS ? "HIPRTC_SUCCESS" : "an error in NVRTC, or NVRTC is not on the loader's path";
}

hiprtcResult hiprtcVersion(int* major, int* minor) { return NVRTC(nvrtcVersion, major, minor); }

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name, int count,
                                 const char** headers, const char** names) {
  char* whole;
  if (asprintf(&whole, "%s%s", prelude, source) < 0) return HIPRTC_ERROR_OUT_OF_MEMORY;
  hiprtcResult result = NVRTC(nvrtcCreateProgram, (nvrtcProgram*)program, whole, name, count, headers, names);
  free(whole);
  return result;
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, const char** options) {
  static const char ARCH[] = "--offload-arch=";
  const char* ours[MOST_OPTIONS];
  char arch[64];
  int kept = 0;
  if (count > MOST_OPTIONS) return HIPRTC_ERROR_INVALID_OPTION;
  for (int i = 0; i < count; i++) {
    if (strncmp(options[i], ARCH, strlen(ARCH)) == 0) {
      snprintf(arch, sizeof arch, "-arch=%s", options[i] + strlen(ARCH));
      ours[kept++] = arch;
    } else if (strcmp(options[i], "-O3") != 0) {
      ours[kept++] = options[i];
    }
  }
  return NVRTC(nvrtcCompileProgram, (nvrtcProgram)program, kept, ours);
}

hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { return NVRTC(nvrtcDestroyProgram, (nvrtcProgram*)program); }
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* bytes) { return NVRTC(nvrtcGetProgramLogSize, (nvrtcProgram)program, bytes); }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) { return NVRTC(nvrtcGetProgramLog, (nvrtcProgram)program, log); }
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* bytes) { return NVRTC(nvrtcGetCUBINSize, (nvrtcProgram)program, bytes); }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) { return NVRTC(nvrtcGetCUBIN, (nvrtcProgram)program, code); }
