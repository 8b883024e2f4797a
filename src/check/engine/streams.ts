// The host and the streams of a trace, and the ordering edges that their steps get implicitly.

import { quoted, shortened } from '../report/quoting.js';
import { assertDeclaration } from '../trace/shape.js';
import { type StreamDeclaration, TraceError } from '../trace/trace.js';
import { type Clock, ZERO } from './clock.js';
import type { Chain } from './history.js';
import { type Edge, HOST, Timeline } from './timeline.js';

/**
 * Each set holds the streams that have a step which the set's reader does not yet follow, so idle streams cost nothing.
 */
interface Device {
  readonly number: number;
  legacy: Stream | undefined;
  readonly unsynced: Set<Stream>;
  readonly undrained: Set<Stream>;
  readonly aheadOfLegacy: Set<Stream>;
}

type StreamKind = StreamDeclaration['kind'] | 'legacy';

export class Stream extends Timeline {
  readonly name: string;
  readonly kind: StreamKind;
  readonly device: Device;
  readonly #chains: Chain[] = [];
  #hostExplicit: Clock = ZERO;
  #hostAll: Clock = ZERO;

  constructor(id: number, name: string, kind: StreamKind, device: Device) {
    super(id);
    this.name = name;
    this.kind = kind;
    this.device = device;
  }

  /** The stream's own steps are on chain 0, and each branch of a graph that it replays is on another. */
  chain(branch: number): Chain {
    this.#chains[branch] ??= { newest: undefined };
    return this.#chains[branch];
  }

  step(host: Timeline): void {
    const { device } = this;
    this.tick++;
    this.#followHost(host);
    device.unsynced.add(this);
    device.undrained.add(this);
    if (this.kind === 'legacy') followAll(this, device.aheadOfLegacy, 'implicit');
    if (this.kind === 'blocking') {
      device.aheadOfLegacy.add(this);
      if (device.legacy) this.follow(device.legacy, 'implicit');
    }
  }

  #followHost({ explicit, all }: Timeline): void {
    if (explicit === this.#hostExplicit && all === this.#hostAll) return;
    const alike = this.all === this.explicit && all === explicit;
    const merged = this.merged(this.explicit, explicit);
    this.adopt(merged, alike ? merged : this.merged(this.all, all));
    this.#hostExplicit = explicit;
    this.#hostAll = all;
  }
}

function followAll(follower: Timeline, streams: Set<Stream>, edge: Edge): void {
  if (streams.size === 0) return;
  for (const stream of streams) follower.follow(stream, edge);
  streams.clear();
}

function legacyDevice(name: string): number | undefined {
  if (name === 'default') return 0;
  const device = Number(/^default:([1-9]\d*)$/.exec(name)?.[1]);
  return Number.isSafeInteger(device) ? device : undefined;
}

export class Streams {
  readonly host: Timeline = new Timeline(HOST);
  readonly #streams = new Map<string, Stream>();
  readonly #devices = new Map<number, Device>();

  get size(): number {
    return this.#streams.size;
  }

  /** Declaring a stream again, in the same way, changes nothing. */
  declare(name: string, declaration: unknown): void {
    assertDeclaration(declaration, name);
    const { kind, device = 0 } = declaration;
    const field = `streams.${shortened(name)}`;
    if (legacyDevice(name) !== undefined) {
      throw new TraceError(`${quoted(name)} is a legacy stream, which always exists. Remove its declaration.`, field);
    }
    const stream = this.#streams.get(name) ?? this.#add(name, kind, device);
    if (stream.kind !== kind || stream.device.number !== device) {
      throw new TraceError(`it is already ${stream.kind}, on device ${stream.device.number}. Use another name.`, field);
    }
  }

  find(name: string): Stream | undefined {
    const stream = this.#streams.get(name);
    if (stream) return stream;
    const device = legacyDevice(name);
    return device === undefined ? undefined : this.#add(name, 'legacy', device);
  }

  syncDevice(number: number): void {
    const device = this.#devices.get(number);
    if (device) followAll(this.host, device.unsynced, 'explicit');
  }

  /** The implicit synchronisation of the whole device that a plain free causes. */
  drainDevice(number: number): void {
    const device = this.#devices.get(number);
    if (device) followAll(this.host, device.undrained, 'implicit');
  }

  #add(name: string, kind: StreamKind, number: number): Stream {
    let device = this.#devices.get(number);
    if (device === undefined) {
      device = { number, legacy: undefined, unsynced: new Set(), undrained: new Set(), aheadOfLegacy: new Set() };
      this.#devices.set(number, device);
    }
    const stream = new Stream(this.#streams.size, name, kind, device);
    if (kind === 'legacy') device.legacy = stream;
    this.#streams.set(name, stream);
    return stream;
  }
}
