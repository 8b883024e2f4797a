// The double's state: what has been made and not destroyed, with the rules for making, using and destroying each kind.

import { launchOp, printed } from './kernels.js';
import { Memory } from './memory.js';
import { Order } from './order.js';
import { demand, get64, put64, refuseUnless } from './status.js';

const MOST_THREADS_PER_BLOCK = 1024;
const USUAL_SHARED_BYTES = 48 << 10;
/** CUDA promises no binary compatibility to or from these. */
const TEGRA_ARCHS = [87, 88, 101, 110];

export class Card {
  order = new Order();
  /** For launches that are too large to run. */
  skipsKernels = false;
  isPaused = () => false;
  /** The length of `live`. */
  owned = 0;
  #objects = new Map();
  #lastHandle = 0x1000;

  constructor(profile) {
    this.profile = profile;
    this.memory = new Memory(profile.memoryBytes);
  }

  /** What its caller has yet to destroy. */
  get live() {
    return [...this.#objects.values()].filter(({ owned }) => owned).map(({ kind, object }) => object.name ?? kind);
  }

  /** Gives a handle. What is not `owned` belongs to another object. */
  add(kind, object, { owned = true, handle = ++this.#lastHandle } = {}) {
    this.#objects.set(handle, { kind, object, owned });
    this.owned += owned;
    return handle;
  }

  get(kind, handle) {
    const found = this.#objects.get(handle);
    demand(found?.kind === kind, `${handle} is no live ${kind}`);
    return found.object;
  }

  remove(kind, handle) {
    const object = this.get(kind, handle);
    this.owned -= this.#objects.get(handle).owned;
    this.#objects.delete(handle);
    return object;
  }

  openStream() {
    return this.add('stream', this.order.openStream(`stream ${this.#lastHandle + 1}`));
  }

  /** A stream for a call that a capture cannot hold. */
  running(handle) {
    const stream = this.get('stream', handle);
    demand(!stream.capture, `${stream.name} is capturing`);
    return stream;
  }

  /** Runs an op in the stream's order, or adds it to the stream's capture. */
  submit(handle, kind, op) {
    const stream = this.get('stream', handle);
    if (!stream.capture) return this.order.enqueue(stream, op);
    const { graph, tail } = stream.capture;
    demand(!graph.isBody || kind !== 'unusual kernel', 'a conditional body holds a cooperative or a parent kernel');
    demand(!op.early || tail.every((node) => node.kind === 'kernel'), 'a kernel starts early after what is no kernel');
    stream.capture.tail = [this.addNode(graph, { kind, op, after: tail })];
  }

  addNode(graph, node) {
    demand(
      node.after.every((earlier) => earlier.graph === graph),
      "a node follows another graph's",
    );
    demand(new Set(node.after).size === node.after.length, 'a node follows another twice');
    graph.nodes.push(Object.assign(node, { graph, handle: this.add('node', node, { owned: false }) }));
    return node;
  }

  destroyGraph(graph) {
    for (const node of graph.nodes) {
      this.remove('node', node.handle);
      for (const body of node.bodies ?? []) this.destroyGraph(body);
    }
    this.remove('graph', graph.handle);
  }

  /** A capture that fails gives no graph. `result` is where its handle was put. */
  dropCaptured(result) {
    const graph = this.get('graph', get64(result));
    if (!graph.isBody) this.destroyGraph(graph);
    put64(result, 0);
  }

  newGraph(fields = {}) {
    const graph = { nodes: [], ...fields };
    graph.handle = this.add('graph', graph, { owned: !graph.isBody });
    return graph;
  }

  allocate(kind, bytes, stream) {
    const region = this.memory.allocate(kind, bytes);
    return this.track(region, stream);
  }

  track(region, stream) {
    const memory = ['pinned', 'registered'].includes(region.kind) ? 'pinned' : 'device';
    this.order.tell({ op: 'alloc', buffer: region.name, bytes: region.bytes, memory, stream: stream?.name });
    return this.add('memory', region, { handle: region.address });
  }

  /** Without a stream it waits for all work, as the driver's plain frees do. */
  free(kinds, address, stream) {
    const region = this.remove('memory', address);
    demand(kinds.includes(region.kind), `${region.name} is freed as ${kinds.join(' or ')} memory`);
    this.order.tell({ op: 'free', buffer: region.name, stream: stream?.name });
    if (stream) return this.order.push(stream, () => this.memory.release(region));
    this.order.finishAll();
    this.memory.release(region);
  }

  /** `binary` is what the double's compiler made. */
  loadModule(binary) {
    const { arch, driver } = this.profile;
    if (binary.kind === 'ptx') {
      refuseUnless(binary.version <= driver, 'UNSUPPORTED_PTX_VERSION');
      refuseUnless(binary.arch <= arch, 'NO_BINARY_FOR_GPU');
    } else {
      const older = binary.arch < arch && Math.floor(binary.arch / 10) === Math.floor(arch / 10);
      const onDesktops = [arch, binary.arch].every((one) => !TEGRA_ARCHS.includes(one));
      refuseUnless(binary.arch === arch || (older && onDesktops), 'NO_BINARY_FOR_GPU');
    }
    demand(!binary.relocatable, 'relocatable code is loaded before it is linked');
    this.order.finishAll();
    return this.add('module', binary);
  }

  functionOf(module, entry) {
    const { source } = this.get('module', module);
    refuseUnless(source.includes(`${entry}(`), 'NOT_FOUND');
    const sharedBytes = this.profile.vendor === 'hip' ? this.profile.sharedBytes : USUAL_SHARED_BYTES;
    return this.add('function', { entry, module, sharedBytes, ...printed.get(source) }, { owned: false });
  }

  blocksPerProcessor(threads, sharedBytes) {
    const { threadsPerProcessor, sharedBytes: room } = this.profile;
    return Math.floor(Math.min(threadsPerProcessor / threads, room / sharedBytes, 8));
  }

  /** Checks a launch, and gives its op. */
  kernel(handle, launch) {
    const code = this.get('function', handle);
    const { blocks, block, sharedBytes, cooperative, early } = launch;
    const threads = block[0] * block[1] * block[2];
    this.get('module', code.module);
    refuseUnless(threads <= MOST_THREADS_PER_BLOCK && Math.min(...blocks, ...block) > 0, 'INVALID_VALUE');
    refuseUnless(blocks[0] < 2 ** 31 && Math.max(blocks[1], blocks[2]) < 2 ** 16, 'INVALID_VALUE');
    if (this.profile.vendor === 'hip')
      refuseUnless(
        blocks.every((count, axis) => count * block[axis] < 2 ** 32),
        'INVALID_VALUE',
      );
    demand(sharedBytes <= code.sharedBytes, 'a launch takes more shared memory than its function was allowed');
    demand(!early || this.profile.arch >= 90, 'a kernel starts early on a card before sm_90');
    const resident = this.profile.processors * this.blocksPerProcessor(threads, sharedBytes);
    refuseUnless(!cooperative || blocks[0] * blocks[1] * blocks[2] <= resident, 'COOPERATIVE_LAUNCH_TOO_LARGE');
    const op = launchOp(this, code, launch);
    const run = () => {
      this.get('module', code.module);
      op.run();
    };
    return { ...op, run, early, unusual: cooperative || code.program?.children };
  }

  launch(handle, stream, launch) {
    const op = this.kernel(handle, launch);
    const { program } = this.get('function', handle);
    demand(!program?.cooperative || launch.cooperative, 'a kernel with a grid barrier is launched as a plain one');
    this.submit(stream, op.unusual ? 'unusual kernel' : 'kernel', op);
  }

  /** Repeats an element of `Type` along each of `rows` rows. */
  fill(stream, Type, address, value, length, rows = 1, pitch = length * Type.BYTES_PER_ELEMENT) {
    const { memory } = this;
    const writes = memory.ranges(address, (rows - 1) * pitch + length * Type.BYTES_PER_ELEMENT);
    const run = () => {
      for (let row = 0; row < rows; row++) memory.view(Type, address + row * pitch, length).fill(value);
    };
    this.submit(stream, 'fill', { name: 'a fill', writes, run });
  }

  copy(stream, to, from, bytes) {
    const { memory } = this;
    const run = () => memory.view(Uint8Array, to, bytes).set(memory.view(Uint8Array, from, bytes));
    const [reads, writes] = [from, to].map((address) => memory.ranges(address, bytes));
    this.submit(stream, 'copy', { name: 'a copy', reads, writes, run });
  }
}

/** A graph's nodes as they are now, which later changes to the copy do not reach. */
export function copyNodes(nodes) {
  const copies = new Map();
  for (const node of nodes) {
    const bodies = node.bodies?.map((body) => ({ nodes: copyNodes(body.nodes) }));
    copies.set(node, { ...node, bodies, after: node.after.map((earlier) => copies.get(earlier)) });
  }
  return [...copies.values()];
}
