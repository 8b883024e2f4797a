#!/usr/bin/env bash
# Builds the shim. It needs no GPU, and links with neither vendor's libraries.
# Usage: test/hip/build.sh OUT INCLUDE...
# Between them the folders must have cuda.h and nvrtc.h of CUDA 13, hip/hip_runtime_api.h of HIP 6 or later, and hip/hiprtc.h.
set -euo pipefail
here=$(dirname "$0")
out=${1:?Give a folder for the libraries, and then folders of headers.}
shift

flags=(-shared -fPIC -O2 -Wall -Werror -Wno-deprecated-declarations -D__HIP_PLATFORM_AMD__ -Wl,-Bsymbolic "-Wa,-I$here")
for folder in "$@"; do flags+=(-isystem "$folder"); done
mkdir -p "$out"
cc "${flags[@]}" "$here/runtime.c" -o "$out/libamdhip64.so.7" -ldl
cc "${flags[@]}" "$here/rtc.c" -o "$out/libhiprtc.so.7" -ldl
