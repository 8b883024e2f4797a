// A loaded kernel's resource use, and the launch sizes that follow from it.

import { Launch, Trait } from '../../../command/command.js';
import { fitResident, threadsPerBlock } from '../../../command/launch.js';
import type { DeviceInfo, KernelReport } from '../../../command/protocol.js';
import type { TileLaunch } from '../../../kernel/abi.js';
import { out } from '../../native.js';
import { CU } from '../driver/abi.js';
import type { Driver } from '../driver/driver.js';

/**
 * Block sizes in order of preference: the first with the best occupancy wins. Smaller blocks cost more to schedule, and
 * larger ones leave longer tails.
 */
const BLOCKS_TRIED = [256, 128, 512, 192, 384, 64, 768, 1024, 32];

export class Occupancy {
  readonly #driver: Driver;
  readonly #info: DeviceInfo;
  readonly #function: number;
  readonly #tiles: TileLaunch | undefined;
  #bestBlock: number | undefined;
  #sharedBytesAllowed = 0;

  constructor(driver: Driver, info: DeviceInfo, code: number, tiles?: TileLaunch) {
    this.#tiles = tiles;
    this.#driver = driver;
    this.#info = info;
    this.#function = code;
  }

  /** The launch's values, with the sizes that it left open filled in. Throws if the card cannot run it. */
  size(given: readonly number[], cooperative: boolean): readonly number[] {
    if (this.#tiles) return this.#sizeTiled(given, this.#tiles);
    const traits = given[Launch.Variant];
    this.#allowShared(given[Launch.SharedBytes]);
    if (traits & Trait.AnyBlock) {
      const block = this.#best();
      if (block === given[Launch.Block]) return given;
      return given.with(Launch.Block, block).with(Launch.Blocks, Math.ceil(given[Launch.Threads] / block));
    }
    if (!cooperative && !(traits & Trait.AnyBlocks)) return given;
    return fitResident(
      given,
      this.#perProcessor(threadsPerBlock(given), given[Launch.SharedBytes]) * this.#info.processors,
    );
  }

  report(given?: number, givenBytes = 0): KernelReport {
    const [block, dynamicSharedBytes] = [
      this.#tiles?.threads ?? given ?? this.#best(),
      this.#tiles?.sharedBytes ?? givenBytes,
    ];
    this.#allowShared(dynamicSharedBytes);
    const { processors, warpSize, threadsPerProcessor } = this.#info;
    const blocks = this.#perProcessor(block, dynamicSharedBytes);
    return {
      registers: this.#attribute(CU.FUNC_ATTRIBUTE_NUM_REGS),
      localBytes: this.#attribute(CU.FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES),
      sharedBytes: this.#attribute(CU.FUNC_ATTRIBUTE_SHARED_SIZE_BYTES) + dynamicSharedBytes,
      largestBlock: this.#attribute(CU.FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK),
      block,
      residentBlocks: blocks * processors,
      occupancy: (blocks * Math.ceil(block / warpSize) * warpSize) / threadsPerProcessor,
    };
  }

  /** The launch's count of threads stays that of the threads which the program sees. */
  #sizeTiled(given: readonly number[], { threads, sharedBytes }: TileLaunch): readonly number[] {
    this.#allowShared(sharedBytes);
    const isOpen = given[Launch.Variant] & Trait.AnyBlocks;
    const values = isOpen
      ? fitResident(given, this.#perProcessor(threads, sharedBytes) * this.#info.processors)
      : given;
    return values.with(Launch.Block, threads).with(Launch.SharedBytes, sharedBytes);
  }

  #attribute(name: number): number {
    return out(this.#driver.functionAttribute, name, this.#function);
  }

  #allowShared(bytes: number): void {
    if (bytes <= this.#sharedBytesAllowed) return;
    const room = this.#info.sharedBytes - this.#attribute(CU.FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
    if (bytes > room) throw new Error(`it asks for ${bytes} bytes of dynamic shared memory, and has room for ${room}`);
    this.#driver.extensions.allowShared?.(this.#function, bytes);
    this.#sharedBytesAllowed = bytes;
  }

  #perProcessor(block: number, sharedBytes: number): number {
    if (block > this.#attribute(CU.FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)) return 0;
    return out(this.#driver.occupancy, this.#function, block, sharedBytes);
  }

  #best(): number {
    if (this.#bestBlock === undefined) {
      const threads = BLOCKS_TRIED.map((block) => block * this.#perProcessor(block, 0));
      const most = Math.max(...threads);
      this.#bestBlock =
        most > 0 ? BLOCKS_TRIED[threads.indexOf(most)] : this.#attribute(CU.FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    }
    return this.#bestBlock;
  }
}
