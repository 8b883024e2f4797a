#!/bin/sh
# Builds both versions as shared libraries, each with its test, into the folder that is named. NVCC names the compiler.
set -eu
from=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-build}"
cd "${1:-build}"
nvcc() { command "${NVCC:-nvcc}" --cudart shared -g -lineinfo "$@"; }

nvcc -c "$from/test.cu" -o test.o
: >CTestTestfile.cmake
for version in before after; do
  nvcc -shared -Xcompiler -fPIC "$from/$version.cu" -o "lib$version.so"
  nvcc test.o -L. "-l$version" -Xlinker "-rpath,$PWD" -o "$version"
  echo "add_test($version $version)" >>CTestTestfile.cmake
done
