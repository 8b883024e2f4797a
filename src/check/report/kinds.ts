// Every kind of finding, with what it means.

export const KINDS = {
  'double-free': 'Memory is freed a second time.',
  'use-after-free': 'Memory is used after its free, or is freed without waiting for a use.',
  'use-before-alloc': 'Nothing orders a use of memory after its allocation.',
  'read-after-write': 'A read does not wait for the writer.',
  'write-after-write': 'A write does not wait for the previous writer.',
  'write-after-read': 'A write does not wait for a reader.',
  'uninitialized-read': 'Memory that nothing wrote is read.',
  'implicit-sync': 'An order holds only because a legacy stream, a plain free or a pageable copy happens to wait.',
  'sync-in-capture': 'A call that a capture forbids is made during one.',
  'unjoined-capture': 'A capture ends before a forked stream has rejoined it.',
  'data-race': 'Two threads of a kernel use the same memory with nothing to order them.',
  'same-value-race': 'Two threads of a kernel race to store the same value.',
  'unfinished-copy': 'Memory is used while an asynchronous copy in the kernel may still be running.',
  'divergent-warp': 'Some lanes miss an operation that needs their whole warp.',
  'out-of-bounds': 'An access is outside the memory that it may use.',
  'misaligned-access': "A kernel's access is not aligned to its size.",
  deadlock: "A kernel's threads wait for one another for ever.",
  leak: 'Memory is still allocated when the program exits.',
  'unchecked-error': 'A call or a kernel failed, and the program never looked at the error.',
} as const;

export type Kind = keyof typeof KINDS;
