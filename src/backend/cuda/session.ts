// cuDNN as one device uses it.

import type { LibraryHost } from '../gpu/libraries/library.js';
import { Attribute, type Cudnn, Descriptor, Type } from './cudnn.js';
import { Descriptors } from './descriptors.js';

export interface Session extends LibraryHost {
  readonly api: Cudnn;
  readonly handle: number;
  /** Extra cuDNN handles, one for each stream that captures the body of a conditional node. */
  readonly innerHandles: Map<number, number>;
}

/** Runs an execution plan, with the tensors that have these ids at these addresses. */
export function execute(
  session: Session,
  stream: number,
  plan: number,
  ids: readonly number[],
  addresses: readonly number[],
  workspace: number,
): void {
  const { api, innerHandles } = session;
  const handle = innerHandles.get(stream) ?? session.handle;
  const descriptors = new Descriptors(api);
  try {
    const pack = descriptors.make(
      Descriptor.VARIANT_PACK,
      [Attribute.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, ...addresses],
      [Attribute.VARIANT_PACK_UNIQUE_IDS, Type.INT64, ...ids],
      [Attribute.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, workspace],
    );
    api.setStream(handle, stream);
    api.execute(handle, plan, pack);
  } finally {
    descriptors.destroy();
  }
}
