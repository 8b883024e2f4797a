// Prints basic blocks as nested loops and labelled blocks, which V8 compiles far better than a switch in a loop.

export interface BasicBlock {
  readonly successors: readonly number[];
  /** The statement that starts each turn of a loop that this block heads. */
  turn(): string;
  /** Its statements. They end by leaving, through `jump` or by returning. */
  print(jump: (target: number) => string): string;
}

export interface Flow {
  readonly code: string;
  readonly loops: boolean;
}

/** More blocks than this could nest too deeply for V8's parser. */
const MOST_NESTED_BLOCKS = 2000;

/** The blocks that can be reached, in reverse postorder. */
function ordered(blocks: readonly BasicBlock[]): number[] {
  const finished: number[] = [];
  const seen = new Set([0]);
  for (const path = [0]; path.length > 0; ) {
    const next = blocks[path[path.length - 1]].successors.find((it) => !seen.has(it));
    if (next === undefined) finished.push(path.pop() as number);
    else {
      seen.add(next);
      path.push(next);
    }
  }
  return finished.reverse();
}

function asSwitch(blocks: readonly BasicBlock[]): Flow {
  const cases = blocks.map((block, i) => `case ${i}: ${block.print((to) => `{ next = ${to}; continue dispatch; }`)}`);
  return {
    code: `dispatch: for (let next = 0; ; ) { ${blocks[0].turn()} switch (next) {\n${cases.join('\n')}\n} }`,
    loops: true,
  };
}

export function printFlow(blocks: readonly BasicBlock[]): Flow {
  if (blocks.length > MOST_NESTED_BLOCKS) return asSwitch(blocks);
  // From here on a block is known by its rank in the order, so an edge to one that is no higher is a back edge.
  const order = ordered(blocks);
  const ranks = new Map(order.map((block, rank) => [block, rank]));
  const predecessors = order.map((): number[] => []);
  for (const [rank, block] of order.entries())
    for (const target of blocks[block].successors) predecessors[ranks.get(target) as number].push(rank);

  const dominators = [0];
  const common = (a: number, b: number): number => {
    while (a !== b) [a, b] = a > b ? [dominators[a], b] : [a, dominators[b]];
    return a;
  };
  for (let rank = 1; rank < order.length; rank++)
    dominators.push(predecessors[rank].filter((it) => it < rank).reduce(common));

  /** The members of each loop, by its header. Outer loops come first. */
  const loops = new Map<number, Set<number>>();
  for (const header of order.keys()) {
    const latches = predecessors[header].filter((it) => it >= header);
    // A loop with a second way in cannot be nested.
    if (latches.some((latch) => common(latch, header) !== header)) return asSwitch(blocks);
    const members = new Set(latches);
    for (const member of members) if (member !== header) for (const it of predecessors[member]) members.add(it);
    if (latches.length > 0) loops.set(header, members);
  }

  // A block follows its dominator. If it leaves loops that the dominator is in, it follows the outermost of those.
  const [inside, after] = [order.map((): number[] => []), order.map((): number[] => [])];
  for (let rank = 1; rank < order.length; rank++) {
    const left = [...loops].find(([, members]) => members.has(dominators[rank]) && !members.has(rank));
    (left ? after[left[0]] : inside[dominators[rank]]).push(rank);
  }
  const followed = (code: string, followers: readonly number[]): string =>
    followers.reduce((before, rank) => `b${rank}: {\n${before}\n}\n${print(rank)}`, code);
  const print = (rank: number): string => {
    const own = blocks[order[rank]].print((target) => {
      const to = ranks.get(target) as number;
      return to <= rank ? `continue l${to};` : `break b${to};`;
    });
    const code = followed(own, inside[rank]);
    return loops.has(rank)
      ? followed(`l${rank}: for (;;) { ${blocks[order[rank]].turn()}\n${code}\n}`, after[rank])
      : code;
  };
  return { code: print(0), loops: loops.size > 0 };
}
