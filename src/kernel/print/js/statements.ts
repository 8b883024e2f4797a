// Prints the statements of one thread as JavaScript.

import {
  type Atomic,
  type AtomicOperator,
  computeType,
  type Program,
  type Statement,
  TILE,
  type TilePlace,
  type TileStatement,
  type Type,
} from '../../ir.js';
import { Effect } from '../../monitor.js';
import type { Lines } from '../lines.js';
import { decode, encode, type JsExpressions, type PrintedAccess, zero } from './expressions.js';

/** A monitor is told whether the store changed the element. */
function storing(element: string, value: string, tell: PrintedAccess['tell']): string {
  if (tell === undefined) return `${element} = ${value};`;
  return `{ const old = ${element}; ${element} = ${value}; ${tell('write', `Object.is(old, ${element})`)}; }`;
}

/** The `Effect` of an atomic, as an expression that may use `old`. `expected` is a compare-and-exchange's. */
function effectOf(operator: AtomicOperator, observed: boolean, expected: string): string {
  const result = observed ? Effect.Observes | Effect.Reads : 0;
  const update = result | Effect.Writes | Effect.Updates;
  if (operator === 'load') return `${result}`;
  if (operator === 'store') return `${Effect.Writes}`;
  if (operator === 'exchange') return `${update}`;
  if (operator !== 'compareExchange') return `${update | Effect.Reads}`;
  return `old === ${expected} ? ${update | Effect.Reads} : ${result | Effect.Reads}`;
}

export class JsStatements {
  readonly #program: Program;
  readonly #js: JsExpressions;
  readonly #lines: Lines;
  readonly #warpSize: number;
  readonly #used: ReadonlySet<number>;
  /** The blocks that enclose the statement being printed, within its phase. */
  readonly #open = new Set<number>();

  /** `used` has the variables that the kernel reads. */
  constructor(program: Program, expressions: JsExpressions, lines: Lines, warpSize: number, used: ReadonlySet<number>) {
    this.#used = used;
    this.#program = program;
    this.#js = expressions;
    this.#lines = lines;
    this.#warpSize = warpSize;
  }

  print(body: readonly Statement[]): void {
    for (const statement of body) this.#statement(statement);
  }

  #statement(statement: Statement): void {
    const [js, lines] = [this.#js, this.#lines];
    switch (statement.kind) {
      case 'assign':
        lines.add(js.assign(statement.target, js.print(statement.value)));
        break;
      case 'store': {
        const value = encode(this.#program.arrays[statement.access.array].dtype, js.print(statement.value));
        const { element, check, tell, first } = js.access(statement.access);
        const stored = storing(element, check || tell ? 'value' : value, tell);
        if (check) lines.add(`{ const value = ${value}; if (${check.test}) ${stored} else ${check.fail}; }`);
        else lines.add(tell ? `{ const value = ${value}; ${first}; ${stored} }` : stored);
        break;
      }
      case 'zero': {
        const { array } = statement;
        const value = /^[iu]64$/.test(this.#program.arrays[array].dtype) ? '0n' : '0';
        if (js.isScattered(array))
          for (let i = 0; i < Number(js.length(array)); i++) lines.add(`${js.slot(array, `${i}`)} = 0;`);
        else lines.add(`for (let i = 0; i < ${js.length(array)}; i++) ${js.slot(array, 'i')} = ${value};`);
        break;
      }
      case 'if':
        lines.nest(`if (${js.print(statement.test)})`, () => this.print(statement.yes));
        if (statement.no.length > 0) lines.nest('else', () => this.print(statement.no));
        break;
      case 'loop':
        lines.nest(`while (${js.print(statement.test)})`, () => {
          if (js.monitored) lines.add('monitor.turn(1);');
          this.print(statement.body);
        });
        break;
      case 'block':
        this.#open.add(statement.label);
        lines.nest(`end${statement.label}:`, () => this.print(statement.body));
        this.#open.delete(statement.label);
        break;
      case 'exit':
        if (this.#open.has(statement.label)) lines.add(`break end${statement.label};`);
        else lines.add(`waiting[thread] = ${statement.label}; awake--; continue threads;`);
        break;
      case 'vector':
        js.copying = statement.direction === 'copy';
        this.print(statement.body);
        js.copying = false;
        break;
      case 'tiled':
        this.print(statement.body);
        break;
      case 'fence':
        if (js.monitored) lines.add(`monitor.fence(thread, ${statement.scope === 'device'});`);
        break;
      case 'fail': {
        const { site, value, bound, row } = statement;
        lines.add(
          `fault(launch, ${site}, ${js.print(value)}, ${js.print(bound)}, thread, block${row ? `, ${js.print(row)}` : ''});`,
        );
        break;
      }
      case 'shuffle':
        lines.nest('', () => {
          const { target, source } = statement;
          lines.add(`const lane = ${js.print(statement.lane)}, from = (thread & -${this.#warpSize}) + lane;`);
          const from = `lane >= 0 && lane < ${this.#warpSize} && from < count ? from : thread`;
          lines.add(js.assign(target, decode(this.#program.variables[target].type, `v${source}[${from}]`)));
        });
        break;
      case 'gridBarrier':
        lines.add(js.assign(statement.target, 'false'));
        break;
      case 'clock':
        lines.add(js.assign(statement.target, 'clock()'));
        break;
      case 'print': {
        const values = statement.values.map((it) => encode(it.type, js.print(it)));
        lines.add(`launch.print(${statement.print}, [${values.join(', ')}]);`);
        break;
      }
      case 'launch': {
        const { kernel, target, blocks, block, threads } = statement;
        const sizes = [blocks, block, threads].map((it) => js.print(it));
        const args = statement.args.map((it) => (typeof it === 'number' ? `a${it}` : js.print(it)));
        const arrays = statement.args.map((it) => (typeof it === 'number' ? `m${it}` : 'undefined'));
        const monitor = js.monitored ? `, monitor.child(${kernel}, thread, ${sizes[0]}, ${sizes[1]}, [${arrays}])` : '';
        lines.add(`spawned.push([${kernel}, ${sizes.join(', ')}, [${args.join(', ')}]${monitor}]);`);
        lines.add(js.assign(target, '0'));
        break;
      }
      case 'mma':
      case 'storeTile':
        this.#tile(statement);
        break;
      case 'atomic':
        this.#atomic(statement);
        break;
    }
  }

  #tile({ kind, tile, places, transposed, held }: TileStatement): void {
    const [js, lines] = [this.#js, this.#lines];
    if (held) {
      const sum = `mmaWords_${held}(a${places[0].array}, a${places[1].array}, thread, i)`;
      return void lines.add(`for (let i = 0; i < 4; i++) ${js.slot(tile, 'i')} += ${sum};`);
    }
    const { terms, rows } = transposed ?? { terms: TILE.side, rows: TILE.side };
    const { dtype } = this.#program.arrays[places[0].array];
    const index = ({ at, stride }: TilePlace, row: string, column: string): string =>
      `${js.print(at)} + ${row} * ${js.print(stride)} + ${column}`;
    const element = (place: TilePlace, row: string, column: string): string =>
      js.slot(place.array, index(place, row, column));
    const tell = (place: TilePlace, method: string, ...rest: string[]): string =>
      js.tell(place.array, place.origin, index(place, 'y', 'x'), method, ...rest);
    if (js.monitored) {
      const given = places.flatMap(({ at, stride }) => [js.print(at), js.print(stride)]);
      lines.add(`monitor.tile(${js.actor(places[0].origin)}, [${given.join(', ')}]);`);
    }
    // There is a warp barrier before and after, so it is enough to report one lane's reads.
    for (const [side, place] of js.monitored && kind === 'mma' ? places.entries() : []) {
      const loops = `for (let y = 0; y < ${side === 0 ? TILE.side : rows}; y++) for (let x = 0; x < ${terms}; x++)`;
      lines.add(`if (lane_x === 0 && m${place.array}) ${loops} ${tell(place, 'read')};`);
    }
    lines.nest(`for (let i = 0; i < ${TILE.perLane}; i++)`, () => {
      lines.add('const y = (lane_x >> 2 & 7) + 4 * (i & 2), x = 2 * (lane_x & 3) + (i & 1) + 2 * (i & 4);');
      if (kind === 'storeTile') {
        // The upper half of a wide warp only mirrors the lower.
        const told = (method: string, ...rest: string[]): string =>
          `if (lane_x < 32) ${tell(places[0], method, ...rest)}`;
        const value = encode(dtype, js.slot(tile, 'i'));
        lines.add(storing(element(places[0], 'y', 'x'), value, js.monitored ? told : undefined));
        return;
      }
      const right = transposed ? element(places[1], 'x', 'j') : element(places[1], 'j', 'x');
      const product = `${decode(dtype, element(places[0], 'y', 'j'))} * ${decode(dtype, right)}`;
      if (rows < TILE.side) lines.add(`if (x >= ${rows}) continue;`);
      lines.add(`let sum = ${js.slot(tile, 'i')};`);
      lines.add(`for (let j = 0; j < ${terms}; j++) sum += ${product};`);
      lines.add(`${js.slot(tile, 'i')} = sum;`);
    });
  }

  /** The threads of a launch take turns on one JavaScript thread, so a plain update is indivisible. */
  #atomic({ operator, target, access, operands }: Atomic): void {
    const [js, lines] = [this.#js, this.#lines];
    const type = computeType(this.#program.arrays[access.array].dtype) as Exclude<Type, 'bool'>;
    const { element, check, tell, first } = js.access(access);
    const [a, b] = operands.map((operand) => js.print(operand));
    lines.nest(check ? `if (${check.test})` : '', () => {
      if (first) lines.add(`${first};`);
      lines.add(`const old = ${element};`);
      if (tell) lines.add(`${tell('atomic', effectOf(operator, this.#used.has(target), a))};`);
      if (operator === 'compareExchange') lines.add(`if (old === ${a}) ${element} = ${b};`);
      else if (operator === 'exchange' || operator === 'store') lines.add(`${element} = ${a};`);
      else if (operator !== 'load') lines.add(`${element} = ${js.arithmetic(operator, type, ['old', a])};`);
      lines.add(js.assign(target, 'old'));
    });
    if (check) lines.add(`else { ${check.fail}; ${js.assign(target, zero(type))} }`);
  }
}
