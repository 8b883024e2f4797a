// cuDNN's symbols and constants, for its graph API.

import { type Found, findLibrary, type LibrarySpec } from '../libraries.js';
import { type Bound, bind, Struct } from '../native.js';
import { CUBLAS } from './cublas.js';
import { NVRTC } from './nvrtc.js';
import { installOne } from './wheels.js';

export const CUDNN: LibrarySpec = {
  name: 'cuDNN',
  purpose: "makes convolutions and attention faster than Freshet's own kernels",
  required: false,
  // Other major versions are looked for only so that they can be named.
  files: ['libcudnn.so.9', 'libcudnn.so.8', 'libcudnn.so'],
  pip: ['nvidia/cudnn/lib'],
  // cuDNN aborts the process if it cannot open this library, which in turn finds the engine libraries in its own
  // folder.
  companions: /^libcudnn_graph\.so\.9$/,
  install: installOne('cudnn'),
};

const MAJOR = 9;

const SIGNATURES = {
  create: ['cudnnCreate', 'p'],
  destroy: ['cudnnDestroy', 'p'],
  setStream: ['cudnnSetStream', 'pp'],
  descriptorCreate: ['cudnnBackendCreateDescriptor', 'ip'],
  descriptorDestroy: ['cudnnBackendDestroyDescriptor', 'p'],
  set: ['cudnnBackendSetAttribute', 'piipp'],
  get: ['cudnnBackendGetAttribute', 'piippp'],
  finalize: ['cudnnBackendFinalize', 'p'],
  execute: ['cudnnBackendExecute', 'ppp'],
} as const;

/** Each enum's members have the header's names, less a prefix. This one's is CUDNN_BACKEND_, with _DESCRIPTOR after. */
export enum Descriptor {
  POINTWISE = 0,
  CONVOLUTION = 1,
  ENGINE = 2,
  ENGINECFG = 3,
  ENGINEHEUR = 4,
  EXECUTION_PLAN = 5,
  OPERATION_CONVOLUTION_FORWARD = 10,
  OPERATION_CONVOLUTION_BACKWARD_FILTER = 11,
  OPERATION_CONVOLUTION_BACKWARD_DATA = 12,
  OPERATION_POINTWISE = 13,
  OPERATIONGRAPH = 15,
  VARIANT_PACK = 16,
  TENSOR = 17,
  MATMUL = 18,
  OPERATION_MATMUL = 19,
  REDUCTION = 21,
  OPERATION_REDUCTION = 22,
  OPERATION_RESHAPE = 31,
  DEVICEPROP = 38,
}

/** CUDNN_ATTR_ */
export enum Attribute {
  POINTWISE_MODE = 0,
  POINTWISE_MATH_PREC = 1,
  POINTWISE_AXIS = 9,
  CONVOLUTION_COMP_TYPE = 100,
  CONVOLUTION_CONV_MODE = 101,
  CONVOLUTION_DILATIONS = 102,
  CONVOLUTION_FILTER_STRIDES = 103,
  CONVOLUTION_POST_PADDINGS = 104,
  CONVOLUTION_PRE_PADDINGS = 105,
  CONVOLUTION_SPATIAL_DIMS = 106,
  ENGINEHEUR_MODE = 200,
  ENGINEHEUR_OPERATION_GRAPH = 201,
  ENGINEHEUR_RESULTS = 202,
  ENGINEHEUR_DEVICEPROP = 204,
  ENGINECFG_ENGINE = 300,
  EXECUTION_PLAN_HANDLE = 400,
  EXECUTION_PLAN_ENGINE_CONFIG = 401,
  EXECUTION_PLAN_WORKSPACE_SIZE = 402,
  EXECUTION_PLAN_JSON_REPRESENTATION = 405,
  /** Each operation has six: alpha, beta, the convolution, and then its w, x and y, or their gradients. */
  OPERATION_CONVOLUTION_FORWARD_ALPHA = 700,
  OPERATION_CONVOLUTION_BWD_DATA_ALPHA = 706,
  OPERATION_CONVOLUTION_BWD_FILTER_ALPHA = 712,
  OPERATION_POINTWISE_PW_DESCRIPTOR = 750,
  OPERATION_POINTWISE_XDESC = 751,
  OPERATION_POINTWISE_BDESC = 752,
  OPERATION_POINTWISE_YDESC = 753,
  OPERATION_POINTWISE_TDESC = 758,
  OPERATIONGRAPH_HANDLE = 800,
  OPERATIONGRAPH_OPS = 801,
  TENSOR_BYTE_ALIGNMENT = 900,
  TENSOR_DATA_TYPE = 901,
  TENSOR_DIMENSIONS = 902,
  TENSOR_STRIDES = 903,
  TENSOR_UNIQUE_ID = 906,
  TENSOR_IS_VIRTUAL = 907,
  TENSOR_IS_BY_VALUE = 908,
  VARIANT_PACK_UNIQUE_IDS = 1000,
  VARIANT_PACK_DATA_POINTERS = 1001,
  VARIANT_PACK_WORKSPACE = 1003,
  ENGINE_NUMERICAL_NOTE = 1303,
  ENGINE_BEHAVIOR_NOTE = 1305,
  MATMUL_COMP_TYPE = 1500,
  OPERATION_MATMUL_ADESC = 1520,
  OPERATION_MATMUL_BDESC = 1521,
  OPERATION_MATMUL_CDESC = 1522,
  OPERATION_MATMUL_DESC = 1523,
  /** Those of N and K follow it. */
  OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC = 1525,
  REDUCTION_OPERATOR = 1600,
  REDUCTION_COMP_TYPE = 1601,
  OPERATION_REDUCTION_XDESC = 1610,
  OPERATION_REDUCTION_YDESC = 1611,
  OPERATION_REDUCTION_DESC = 1612,
  OPERATION_RESHAPE_XDESC = 2200,
  OPERATION_RESHAPE_YDESC = 2201,
  DEVICEPROP_HANDLE = 2701,
  DEVICEPROP_JSON_REPRESENTATION = 2702,
}

/** CUDNN_TYPE_ */
export enum Type {
  HANDLE = 0,
  DATA_TYPE = 1,
  BOOLEAN = 2,
  INT64 = 3,
  FLOAT = 4,
  DOUBLE = 5,
  VOID_PTR = 6,
  CONVOLUTION_MODE = 7,
  HEUR_MODE = 8,
  NUMERICAL_NOTE = 11,
  POINTWISE_MODE = 14,
  BACKEND_DESCRIPTOR = 15,
  REDUCTION_OPERATOR_TYPE = 18,
  BEHAVIOR_NOTE = 19,
  CHAR = 24,
}

/** CUDNN_DATA_. Those of the floats are in their dtypes' records. */
export enum Data {
  FLOAT = 0,
  INT32 = 4,
  BOOLEAN = 11,
}

/** CUDNN_POINTWISE_ */
export enum Pointwise {
  ADD = 0,
  MUL = 1,
  DIV = 6,
  SUB = 9,
  EXP = 13,
  LOG = 15,
  IDENTITY = 21,
  CMP_GT = 302,
  CMP_GE = 303,
  CMP_LT = 304,
  LOGICAL_AND = 400,
  GEN_INDEX = 501,
  BINARY_SELECT = 601,
}

/** CUDNN_REDUCE_TENSOR_ */
export enum Reduce {
  ADD = 0,
  MAX = 3,
}

/** CUDNN_NUMERICAL_NOTE_ */
export enum Note {
  TENSOR_CORE = 0,
  DOWN_CONVERT_INPUTS = 1,
  REDUCED_PRECISION_REDUCTION = 2,
  TYPE_COUNT = 10,
}

/** CUDNN_BEHAVIOR_NOTE_ */
export enum Behavior {
  RUNTIME_COMPILATION = 0,
  TYPE_COUNT = 5,
}

/** CUDNN_HEUR_MODE_ */
export enum Heuristic {
  INSTANT = 0,
  FALLBACK = 2,
}

export const CROSS_CORRELATION = 1;

export type Cudnn = Bound<typeof SIGNATURES> & {
  readonly version: string;
  /** As cuDNN counts them: 91002 is 9.10.2. */
  readonly release: number;
  /** The major version of CUDA that it is built for. */
  readonly cuda: number;
};

export function findCudnn(driverVersion = Number.POSITIVE_INFINITY): Found<Cudnn> {
  return findLibrary(CUDNN, (handle) => {
    const number = Number(handle.func('size_t cudnnGetVersion()')());
    // Before version 9 the minor version had one digit.
    const unit = number < 10000 ? 1000 : 10000;
    const major = Math.floor(number / unit);
    const version = `${major}.${Math.floor((number % unit) / 100)}.${number % 100}`;
    if (major !== MAJOR) throw new Error(`version ${version} is not supported, only ${MAJOR}.x`);
    const cuda = Math.floor(Number(handle.func('size_t cudnnGetCudartVersion()')()) / 1000);
    if (cuda * 1000 > driverVersion) {
      throw new Error(`version ${version} is built for CUDA ${cuda}, which is newer than the driver`);
    }
    const describe = handle.func('const char *cudnnGetErrorString(int status)');
    const explain = handle.func('void cudnnGetLastErrorString(uint64_t message, size_t bytes)');
    const fail = (symbol: string, status: number): Error => {
      const reason = new Struct(512);
      explain(reason.address, 511);
      return new Error(`${symbol} failed with ${describe(status)} ${reason.text()}`.trim());
    };
    return { ...bind(handle, SIGNATURES, fail), version, release: number, cuda };
  });
}

/**
 * Loads the libraries that cuDNN's compiled engines open by bare name, or throws. cuDNN looks in fewer places than Freshet
 * does, and aborts the process if it finds no cuBLASLt.
 */
export function loadRuntimeNeeds({ cuda }: Cudnn): void {
  for (const spec of [NVRTC.library, CUBLAS.library])
    findLibrary({ ...spec, files: spec.files.filter((file) => file.endsWith(`.${cuda}`)) }, () => undefined);
}
