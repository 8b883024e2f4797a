// The calls, constants and struct layouts that CUDA and HIP have in common, by CUDA's names and with its arguments.

export type DriverCall =
  | 'init'
  | `device${'Count' | 'Get' | 'Name' | 'Memory' | 'Attribute' | 'Reaches'}`
  | `context${'Retain' | 'Release' | 'SetCurrent'}`
  | `stream${'Create' | 'Destroy' | 'Query' | 'Synchronize' | 'Wait' | 'Write'}`
  | `event${'Create' | 'Destroy' | 'Record' | 'Synchronize' | 'Elapsed'}`
  | `pool${'Create' | 'Destroy' | 'Set' | 'Get' | 'Trim' | 'Grant' | 'Allocate' | 'Free'}`
  | `plain${'Allocate' | 'Free'}`
  | `host${'Allocate' | 'Free' | 'Register' | 'Unregister' | 'DevicePointer'}`
  | 'unifiedAllocate'
  | 'prefetch'
  | 'advise'
  | 'pointerAttribute'
  | 'copy'
  | `fill${8 | 16 | 32 | 'Rows'}`
  | `module${'Load' | 'Unload' | 'Function'}`
  | `launch${'' | 'Cooperative'}`
  | 'functionAttribute'
  | 'occupancy'
  | `capture${'Begin' | 'End' | 'Info' | 'Follow'}`
  | `graph${'Destroy' | 'Instantiate' | 'Launch'}`
  | `exec${'Destroy' | 'Update' | 'SetKernel'}`;

export const CU = {
  ERROR_OUT_OF_MEMORY: 2,
  ERROR_NOT_READY: 600,
  ERROR_NOT_FOUND: 500,
  STREAM_NON_BLOCKING: 1,
  EVENT_DISABLE_TIMING: 2,
  EVENT_BLOCKING_SYNC: 1,
  MEMHOSTALLOC_PORTABLE: 1,
  MEMHOSTALLOC_DEVICEMAP: 2,
  MEMHOSTREGISTER_PORTABLE: 1,
  MEMHOSTREGISTER_DEVICEMAP: 2,
  MEM_ALLOCATION_TYPE_PINNED: 1,
  MEM_LOCATION_TYPE_DEVICE: 1,
  MEM_LOCATION_TYPE_HOST: 2,
  MEM_ACCESS_FLAGS_PROT_READWRITE: 3,
  MEM_ATTACH_GLOBAL: 1,
  MEM_ADVISE_SET_READ_MOSTLY: 1,
  MEM_ADVISE_UNSET_READ_MOSTLY: 2,
  MEM_ADVISE_SET_PREFERRED_LOCATION: 3,
  MEM_ADVISE_UNSET_PREFERRED_LOCATION: 4,
  MEM_ADVISE_SET_ACCESSED_BY: 5,
  MEM_ADVISE_UNSET_ACCESSED_BY: 6,
  POINTER_ATTRIBUTE_RANGE_START_ADDR: 11,
  POINTER_ATTRIBUTE_RANGE_SIZE: 12,
  MEMPOOL_ATTR_RESERVED_MEM_CURRENT: 5,
  MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES: 3,
  MEMPOOL_ATTR_RELEASE_THRESHOLD: 4,
  STREAM_CAPTURE_MODE_RELAXED: 2,
  STREAM_SET_CAPTURE_DEPENDENCIES: 1,
  FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: 0,
  FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: 1,
  FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: 3,
  FUNC_ATTRIBUTE_NUM_REGS: 4,
} as const;

export const POOL_PROPERTIES = { bytes: 88, allocType: 0, locationType: 8, locationId: 12 } as const;
export const ACCESS_DESCRIPTION = { bytes: 12, locationType: 0, locationId: 4, flags: 8 } as const;
export const UPDATE_RESULT_BYTES = 24;
