// Prints statements as C. All variables are declared at the top, so an exit can be a goto.

import { DTYPES } from '../../../base/dtype.js';
import type { Variant } from '../../abi.js';
import {
  type Atomic,
  type Collective,
  isReal,
  type Launch,
  type Loop,
  PROVED,
  type Program,
  type Statement,
  type TileStatement,
  type Vector,
} from '../../ir.js';
import { bodiesOf, eachAccess, someStatement } from '../../walk.js';
import { Lines } from '../lines.js';
import type { Dialect } from './dialect.js';
import { type CExpressions, encode } from './expressions.js';
import { LET_NEXT_START, mustWaitBefore, WAIT_FOR_LAST } from './overlap.js';
import { isWide, loadRun, printVector } from './vectors.js';

const ATOMICS = {
  ...{ add: 'atomicAdd', min: 'atomicMin', max: 'atomicMax', bitAnd: 'atomicAnd', bitOr: 'atomicOr' },
  ...{ bitXor: 'atomicXor', exchange: 'atomicExch', compareExchange: 'atomicCAS' },
} as const;

/** Unrolling keeps local arrays in registers, but past these sizes it costs more in code than it saves. */
const UNROLL = { turns: 16, turnsWithLocalArrays: 128, statements: 4096 } as const;

/** How a kernel is linked with the others in its module. */
export interface Linkage {
  readonly firstPrint: number;
  /** The names of the kernels that it launches. */
  readonly entries: readonly string[];
}

export class CStatements {
  readonly lines = new Lines(1);
  readonly #program: Program;
  readonly #variant: Variant;
  readonly #c: CExpressions;
  readonly #dialect: Dialect;
  readonly #linkage: Linkage;
  readonly #unrolled = new Set<Loop>();
  /** Whether every thread that gets here has waited for the previous kernel. */
  #waited: boolean;
  readonly #copies: boolean;

  constructor(program: Program, variant: Variant, expressions: CExpressions, dialect: Dialect, linkage: Linkage) {
    this.#dialect = dialect;
    this.#linkage = linkage;
    this.#program = program;
    this.#variant = variant;
    this.#c = expressions;
    this.#waited = !variant.overlapped;
    this.#copies = someStatement(program.body, (it) => it.kind === 'vector' && it.direction === 'copy');
    this.#planUnrolling(program.body);
  }

  /** Returns the number of statements in `body` once unrolled. */
  #planUnrolling(body: readonly Statement[]): number {
    let total = 0;
    for (const statement of body) {
      let size = bodiesOf(statement).reduce((sum, inner) => sum + this.#planUnrolling(inner), 1);
      if (statement.kind === 'loop' && statement.unroll) {
        this.#unrolled.add(statement);
        size *= statement.turns ?? 1;
      } else if (statement.kind === 'loop' && statement.turns !== undefined && statement.unroll === undefined) {
        let most: number = UNROLL.turns;
        eachAccess(statement.body, ({ array, index }) => {
          if (this.#program.arrays[array].space === 'local' && index.kind !== 'constant')
            most = UNROLL.turnsWithLocalArrays;
        });
        if (statement.turns <= most && size * statement.turns <= UNROLL.statements) {
          this.#unrolled.add(statement);
          size *= statement.turns;
        }
      }
      total += size;
    }
    return total;
  }

  /** An overlapped kernel lets the next kernel start at once, so it must not end before the previous one has ended. */
  printKernel(): void {
    if (this.#variant.overlapped) this.lines.add(LET_NEXT_START);
    if (!this.#variant.ahead) this.#wait();
    // Each role of a kernel with tiles has its own wait.
    else if (this.#program.tiling) this.#waited = true;
    this.print(this.#program.body);
    this.#finishCopies();
    this.#wait();
  }

  #wait(): void {
    if (!this.#waited) this.lines.add(WAIT_FOR_LAST);
    this.#waited = true;
  }

  /** For statements that may not run, or not to their end. */
  #maybe(body: readonly Statement[]): void {
    const waited = this.#waited;
    this.print(body);
    this.#waited = waited;
  }

  print(body: readonly Statement[]): void {
    for (let at = 0; at < body.length; ) {
      if (!this.#waited && mustWaitBefore(body[at], this.#program)) this.#wait();
      const run = this.#waited ? loadRun(body, at, this.#program) : [];
      if (run.length === 0) this.#statement(body[at++]);
      for (const statement of run) if (statement.kind === 'assign') this.#statement(statement);
      if (run.length > 0) this.#vectors(run.filter((statement) => statement.kind === 'vector'));
      at += run.length;
    }
  }

  #statement(statement: Statement): void {
    const { lines } = this;
    const c = this.#c;
    switch (statement.kind) {
      case 'assign':
        lines.add(`${c.variable(statement.target)} = ${c.print(statement.value)};`);
        break;
      case 'store': {
        const { access } = statement;
        const value = encode(this.#program.arrays[access.array].dtype, c.print(statement.value));
        if (access.site === PROVED) lines.add(`${c.element(access)} = ${value};`);
        else lines.add(`fr_store(${c.array(access.array)}, ${c.check(access)}, ${value});`);
        break;
      }
      case 'zero':
        if (Number(c.length(statement.array)) <= UNROLL.turnsWithLocalArrays) lines.add('#pragma unroll');
        lines.add(`for (int i = 0; i < ${c.length(statement.array)}; i++) ${c.array(statement.array)}[i] = 0;`);
        break;
      case 'if':
        lines.nest(`if (${c.print(statement.test)})`, () => this.#maybe(statement.yes));
        if (statement.no.length > 0) lines.nest('else', () => this.#maybe(statement.no));
        break;
      case 'loop':
        if (this.#unrolled.has(statement)) lines.add('#pragma unroll');
        else if (statement.unroll === false) lines.add('#pragma unroll 1');
        lines.nest(`while (${c.print(statement.test)})`, () => this.#maybe(statement.body));
        break;
      case 'block':
        this.#maybe(statement.body);
        lines.add(`end${statement.label}:;`);
        break;
      case 'exit':
        lines.add(`goto end${statement.label};`);
        break;
      case 'barrier':
        this.#finishCopies();
        lines.add('__syncthreads();');
        break;
      case 'warpBarrier':
        lines.add(this.#dialect.syncWarp);
        break;
      case 'gridBarrier':
        this.#finishCopies();
        lines.add(`${c.variable(statement.target)} = fr_grid_barrier(grid_words, gave_up);`);
        break;
      case 'fence':
        lines.add(statement.scope === 'block' ? '__threadfence_block();' : '__threadfence();');
        break;
      case 'clock':
        lines.add(`${c.variable(statement.target)} = fr_clock();`);
        break;
      case 'launch':
        this.#launch(statement);
        break;
      case 'mma':
      case 'storeTile':
        this.#tile(statement);
        break;
      case 'tiled':
        if (statement.operation === 'printed') for (const line of statement.lines) lines.add(line);
        else this.print(statement.body);
        break;
      case 'collective':
        this.#collective(statement);
        break;
      case 'print':
        lines.nest('', () => {
          const { print, values } = statement;
          const bits = values.map(
            (it) => `(unsigned long long)${isReal(it.type) ? `__double_as_longlong(${c.print(it)})` : c.print(it)}`,
          );
          lines.add(`const unsigned long long values[] = {${bits.join(', ') || '0'}};`);
          lines.add(
            `freshet_print(fault_log, origin, replay, ${this.#linkage.firstPrint + print}u, ${values.length}, values);`,
          );
        });
        break;
      case 'shuffle': {
        c.geometry.add('lane_x').add('lanes');
        const widen = this.#program.variables[statement.source].type === 'bool' ? '(int)' : '';
        const operands = `${widen}${c.variable(statement.source)}, ${c.print(statement.lane)}, (int)lane_x, lanes`;
        lines.add(`${c.variable(statement.target)} = fr_shuffle(${operands});`);
        break;
      }
      case 'fail':
        lines.nest('if (fault.site == ~0u)', () => {
          lines.add(`fault.site = ${statement.site}u;`);
          lines.add(`fault.index = ${c.print(statement.value)};`);
          lines.add(`fault.bound = ${c.print(statement.bound)};`);
          if (statement.row) lines.add(`fault.row = ${c.print(statement.row)};`);
        });
        break;
      case 'atomic':
        this.#atomic(statement);
        break;
      case 'vector':
        if (isWide(statement, this.#program)) this.#vectors([statement]);
        else this.print(statement.body);
        break;
    }
  }

  #finishCopies(): void {
    if (this.#copies) this.lines.add('fr_finish_copies();');
  }

  #launch({ kernel, target, blocks, block, threads, args }: Launch): void {
    const c = this.#c;
    const own = args.map((it) => (typeof it === 'number' ? `${c.array(it)}, ${c.length(it)}` : c.print(it)));
    const all = [...own, c.print(threads), '1u, 1u, fault_log, origin, replay'].join(', ');
    const shape = `${c.print(blocks)}, ${c.print(block)}, 0, cudaStreamFireAndForget`;
    this.lines.add(`${this.#linkage.entries[kernel]}<<<${shape}>>>(${all});`);
    this.lines.add(`${c.variable(target)} = (int)cudaGetLastError();`);
  }

  #tile({ kind, tile, places, transposed, held }: TileStatement): void {
    const c = this.#c;
    c.geometry.add('lane_x');
    if (held) {
      const arrays = [tile, ...places.map(({ array }) => array)].map((array) => c.array(array));
      return void this.lines.add(`fr_mma_words_${held}(${arrays.join(', ')}, (int)lane_x);`);
    }
    const [a, b] = places.map(({ array }) => this.#program.arrays[array]);
    // Alignment is computed from the subscripts where possible, since the compiler can then often prove it.
    const operands = places.map(({ array, at, stride }) => {
      const known = this.#variant.aligned || this.#program.arrays[array].space === 'shared';
      const misaligned = `${known ? '' : `(unsigned)(unsigned long long)${c.array(array)} | `}(unsigned)(${c.print(at)} | ${c.print(stride)}) * 2u`;
      return `${c.array(array)} + ${c.print(at)}, ${c.print(stride)}${kind === 'mma' ? `, ${misaligned}` : ''}`;
    });
    const [aShared, bShared] = [a, b].map((array) => array?.space === 'shared');
    const name = transposed
      ? `fr_mma_rows_${a.dtype}<${aShared && bShared}, ${transposed.terms}, ${transposed.rows}, ${!this.#waited}>`
      : kind === 'mma'
        ? `fr_mma_${a.dtype}<${aShared}, ${bShared}>`
        : `fr_store_tile_${a.dtype}`;
    const { syncWarp, warpSize } = this.#dialect;
    // A tile's layout is for 32 lanes, and the rest of a wider warp mirror those.
    const lane = warpSize > 32 ? '(int)lane_x & 31' : '(int)lane_x';
    // Lanes read and write each other's elements, so their accesses on either side must be in order.
    this.lines.add(`${syncWarp} ${name}(${c.array(tile)}, ${operands.join(', ')}, ${lane}); ${syncWarp}`);
  }

  #collective({ scope, operator, scan, ballot, target, source }: Collective): void {
    const c = this.#c;
    const place = scope === 'block' ? ['lane_x', 'lanes', 'warp_x', 'warps'] : ['lane_x', 'lanes'];
    for (const name of place) c.geometry.add(name);
    if (scope === 'block') this.#finishCopies();
    const operands = [c.variable(source), ...place, ...(scope === 'block' ? ['scratch'] : [])].join(', ');
    const name = ballot ? 'fr_ballot' : `fr_${scope}_${scan ? 'scan' : 'reduce'}<fr_monoid_${operator}>`;
    this.lines.add(`${c.variable(target)} = ${name}(${operands});`);
  }

  #atomic({ operator, target, access, operands }: Atomic): void {
    const c = this.#c;
    const { dtype } = this.#program.arrays[access.array];
    const address = `&${c.element(access)}`;
    const values = operands.map((operand) => c.print(operand));
    const bits = DTYPES[dtype].bytes === 4 ? DTYPES.u32.c : DTYPES.u64.c;
    const ordered = operator === 'min' || operator === 'max';
    const uncached = `*(volatile ${DTYPES[dtype].c}*)${address}`;
    if (operator === 'store') {
      this.lines.add(
        `${access.site === PROVED ? '' : `if (fr_check(${c.check(access)})) `}${uncached} = ${values[0]};`,
      );
      return;
    }
    let call: string;
    if (operator === 'load') {
      call = `(${DTYPES[dtype].c})${uncached}`;
    } else if (ordered && DTYPES[dtype].kind === 'float') {
      call = `fr_atomic_${operator}<${bits}>(${address}, ${values[0]})`;
    } else if (dtype === 'f64' && operator === 'exchange') {
      call = `__longlong_as_double((long long)atomicExch((${bits}*)${address}, (${bits})__double_as_longlong(${values[0]})))`;
    } else if (dtype === 'i64' && !ordered) {
      call = `(long long)${ATOMICS[operator]}((${bits}*)${address}, ${values.map((it) => `(${bits})${it}`).join(', ')})`;
    } else {
      call = `${ATOMICS[operator]}(${address}, ${values.join(', ')})`;
    }
    const checked = access.site === PROVED ? call : `fr_check(${c.check(access)}) ? ${call} : 0`;
    this.lines.add(`${c.variable(target)} = ${checked};`);
  }

  #vectors(vectors: readonly Vector[]): void {
    const { lines } = this;
    const printed = vectors.map((vector, at) => ({
      ...printVector(vector, `pack${at}`, this.#program, this.#variant, this.#c),
      body: vector.body,
    }));
    const add = (texts: readonly string[] = []): void => {
      for (const text of texts) lines.add(text);
    };
    // If the combined test fails, each access is tested separately. Printing all the narrow forms as one run would
    // raise the kernel's register count.
    const attempt = (some: typeof printed): void => {
      const tests = [...new Set(some.flatMap((one) => one.tests))];
      lines.nest(tests.length > 0 ? `if (${tests.join(' && ')})` : '', () => {
        for (const { first } of some) add(first);
        for (const { joined, second } of some) if (!joined) add(second);
      });
      if (tests.length === 0) return;
      lines.nest('else', () => {
        if (some.length > 1) for (const one of some) attempt([one]);
        else {
          this.print(some[0].body);
          add(some[0].joined?.repack);
        }
      });
    };
    lines.nest('', () => {
      for (const { joined } of printed) add(joined && [joined.declaration]);
      attempt(printed);
      for (const { joined, second } of printed) if (joined) add(second);
    });
  }
}
