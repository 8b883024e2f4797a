// Random programs over five types, each as text and as an evaluation that shares no code with the compiler.
//
// A GPU may fuse a product with a sum. So in most variables no product ever feeds a sum, and they must be exact. The two
// "rough" ones hold sums of products of positive numbers, where nothing cancels, and steer no branch.

import { range, seeded } from '../data.js';

/** In the order of promotion. Integers are evaluated as bigints. */
const TYPES = ['i32', 'u32', 'i64', 'f32', 'f64'];
export const VARIABLES = { a: 'i32', b: 'i32', u: 'u32', l: 'i64', p: 'f32', q: 'f32', d: 'f64', e: 'f64' };
export const ROUGH = { r: 'f32', s: 'f64' };
export const isFloat = (type) => type[0] === 'f';
const bitsOf = (type) => Number(type.slice(1));

export const helpers = {
  larger: (x, y) => {
    if (x > y) return x;
    return y;
  },
  total: (values) => {
    let sum = values[0];
    for (let k = 1; k < values.length; k++) sum += values[k];
    return sum;
  },
};

/** Rounding to f64 first could round twice, so the bits that do not fit it are folded into one. */
function integerToF32(value) {
  const size = value < 0n ? -value : value;
  const folded = size < 2n ** 53n ? size : ((size >> 12n) << 12n) | (size & 4095n ? 2048n : 0n);
  return Math.fround(Number(value < 0n ? -folded : folded));
}

function cast(value, type) {
  if (type === 'f64') return Number(value);
  if (type === 'f32') return typeof value === 'bigint' ? integerToF32(value) : Math.fround(value);
  const [bits, signed] = [bitsOf(type), type[0] === 'i'];
  if (typeof value === 'bigint') return signed ? BigInt.asIntN(bits, value) : BigInt.asUintN(bits, value);
  if (Number.isNaN(value)) return 0n;
  const end = 2n ** BigInt(signed ? bits - 1 : bits);
  const least = signed ? -end : 0n;
  return value >= end ? end - 1n : value <= least ? least : BigInt(Math.trunc(value));
}

const ON_INTEGERS = [
  ['(A + B)', (a, b) => a + b],
  ['(A - B)', (a, b) => a - b],
  ['(A * B)', (a, b) => a * b],
  ['(A % B)', (a, b) => (b ? a % b : 0n)],
  ['Math.trunc(A / B)', (a, b) => (b ? a / b : 0n)],
  ['(A ^ B)', (a, b) => a ^ b],
  ['(A & B)', (a, b) => a & b],
];
const ON_FLOATS = [
  ['(A + B)', (a, b) => a + b],
  ['(A - B)', (a, b) => a - b],
  ['(A / B)', (a, b) => a / b],
  ['(A * B / three)', (a, b, type) => cast(a * b, type) / 3],
  ['Math.min(A, B)', (a, b) => Math.min(a, b)],
  ['Math.max(A, B)', (a, b) => Math.max(a, b)],
];
const ON_ONE_FLOAT = ['abs', 'sqrt', 'floor', 'ceil', 'trunc'];
const COMPARISONS = [
  ['<', (a, b) => a < b],
  ['>=', (a, b) => a >= b],
  ['===', (a, b) => a === b],
  ['!==', (a, b) => a !== b],
];

/** `run(inputs)` gives the final variables, the local array `v`, and how many `updates` the rough variables had. */
export function mixedProgram(seed) {
  const random = seeded(seed);
  const namesOf = (type) => Object.keys(VARIABLES).filter((name) => VARIABLES[name] === type);
  const counters = [];

  const number = (type) => {
    if (isFloat(type)) {
      const special = random.pick([0, Number.NaN, Infinity, -Infinity, 3e9, -1e19, 1e-20]);
      return cast(random.below(12) ? (random.next() / 2 ** 31 - 1) * 10 ** random.below(4) : special, type);
    }
    const edge = 2n ** BigInt(bitsOf(type) - 1);
    const any = (BigInt(random.next()) << 32n) + BigInt(random.next());
    return cast(
      random.below(2) ? BigInt(random.below(40) - 4) : random.pick([0n, -1n, edge, edge - 1n, any, any]),
      type,
    );
  };

  const leaf = (type) => {
    if (random.below(5) === 0) {
      const value = number(type);
      return [`t.${type}(${value}${isFloat(type) ? '' : 'n'})`, () => value];
    }
    const name = random.pick([...namesOf(type), ...(type === 'i32' ? counters : [])]);
    return [name, (state) => state[name]];
  };

  const expression = (type, depth) => {
    if (depth === 0) return leaf(type);
    const choice = random.below(12);
    if (choice < 2) {
      const [text, value] = expression(random.pick(TYPES), depth - 1);
      return [`t.${type}(${text})`, (state) => cast(value(state), type)];
    }
    const [left, a] = expression(type, depth - 1);
    if (choice === 2) {
      const [[test, holds], [right, b]] = [condition(), leaf(type)];
      return [`(${test} ? ${left} : ${right})`, (state) => (holds(state) ? a(state) : b(state))];
    }
    if (choice === 3) {
      const [right, b] = leaf(type);
      return [`larger(${left}, ${right})`, (state) => helpers.larger(a(state), b(state))];
    }
    if (choice === 4 && isFloat(type)) {
      const name = random.pick(ON_ONE_FLOAT);
      return [`Math.${name}(${left})`, (state) => cast(Math[name](a(state)), type)];
    }
    if (choice === 4) {
      const [[count, by], up] = [leaf(type), random.below(2)];
      const shift = (value, bits) => cast(up ? value << bits : value >> bits, type);
      return [
        `(${left} ${up ? '<<' : '>>'} ${count})`,
        (state) => shift(a(state), by(state) & BigInt(bitsOf(type) - 1)),
      ];
    }
    if (choice === 5 && type === 'i32') {
      const narrow = random.pick(['i8', 'u8', 'i16', 'u16']);
      return [`t.${narrow}(${left})`, (state) => cast(a(state), narrow)];
    }
    if (choice < 7 && type === 'f32') {
      const [index, at] = expression('i32', depth - 1);
      if (choice === 5) return [`v[${index} & 3]`, (state) => state.v[at(state) & 3n]];
      return ['total(v)', (state) => state.v.reduce((sum, value) => Math.fround(sum + value))];
    }
    const lower = random.below(2) ? type : TYPES[random.below(TYPES.indexOf(type) + 1)];
    const [right, b] = expression(lower, random.below(depth));
    const [form, apply] = random.pick(isFloat(type) ? ON_FLOATS : ON_INTEGERS);
    // Integers combine by value, and only the result wraps.
    const second = (state) => (isFloat(type) ? cast(b(state), type) : b(state));
    return [
      form.replace(/\b[AB]\b/g, (it) => (it === 'A' ? left : right)),
      (state) => cast(apply(a(state), second(state), type), type),
    ];
  };

  const condition = () => {
    const type = random.pick(TYPES);
    const [[left, a], [right, b]] = [expression(type, random.below(2)), leaf(type)];
    if (isFloat(type) && random.below(5) === 0) return [`Number.isNaN(${left})`, (state) => Number.isNaN(a(state))];
    const [symbol, compare] = random.pick(COMPARISONS);
    return [`${left} ${symbol} ${right}`, (state) => compare(a(state), b(state))];
  };

  /** At most three roundings, of numbers too moderate to overflow. */
  const positive = (type, depth) => {
    if (depth === 0) {
      const name = random.pick(namesOf(type));
      const text = `Math.min(Math.max(Math.abs(${name}), 0.125), 512)`;
      return [text, (state) => Math.min(Math.max(Math.abs(state[name]), 0.125), 512)];
    }
    const [[left, a], [right, b], times] = [positive(type, depth - 1), positive(type, depth - 1), random.below(2)];
    return [
      `(${left} ${times ? '*' : '+'} ${right})`,
      (state) => cast(times ? a(state) * b(state) : a(state) + b(state), type),
    ];
  };

  const assignment = () => {
    const choice = random.below(6);
    if (choice === 0) {
      const [name, type] = random.pick(Object.entries(ROUGH));
      const [text, value] = positive(type, 2);
      const update = (state) => {
        state[name] = cast(cast(state[name] * 0.75, type) + value(state), type);
        state.updates++;
      };
      return [`${name} = ${name} * 0.75 + ${text};`, update];
    }
    if (choice === 1) {
      const [[index, at], [text, value]] = [expression('i32', 1), expression(random.pick(TYPES), 2)];
      return [
        `v[${index} & 3] = ${text};`,
        (state) => void state.v.splice(Number(at(state) & 3n), 1, cast(value(state), 'f32')),
      ];
    }
    const [name, type] = random.pick(Object.entries(VARIABLES));
    const [text, value] = expression(type, 1 + random.below(3));
    return [`${name} = ${text};`, (state) => void Object.assign(state, { [name]: value(state) })];
  };

  /** A statement's function returns 'break' or 'continue' if it jumps. */
  const statement = (depth) => {
    const choice = depth === 0 ? 0 : random.below(6);
    if (choice < 3) return assignment();
    if (choice === 3) {
      const [counter, [limit, last]] = [`k${depth}`, leaf('i32')];
      counters.push(counter);
      const [text, body] = block(depth - 1);
      counters.pop();
      const loop = (state) => {
        for (state[counter] = 0n; state[counter] <= (last(state) & 3n); state[counter]++)
          if (body(state) === 'break') break;
      };
      return [`for (let ${counter} = t.i32(0); ${counter} <= (${limit} & 3); ${counter}++) ${text}`, loop];
    }
    const [test, holds] = condition();
    if (choice === 4 && counters.length > 0) {
      const jump = random.pick(['break', 'continue']);
      return [`if (${test}) ${jump};`, (state) => (holds(state) ? jump : undefined)];
    }
    const [[yesText, yes], [noText, no]] = [block(depth - 1), block(depth - 1)];
    return [`if (${test}) ${yesText} else ${noText}`, (state) => (holds(state) ? yes(state) : no(state))];
  };

  const block = (depth, count = 1 + random.below(2)) => {
    const parts = range(count, () => statement(depth));
    return [
      `{ ${parts.map(([text]) => text).join(' ')} }`,
      (state) => parts.reduce((jump, [, step]) => jump ?? step(state), undefined),
    ];
  };

  const [text, body] = block(2, 4);
  return {
    text,
    inputs: () => Object.fromEntries(Object.entries(VARIABLES).map(([name, type]) => [name, number(type)])),
    run: (inputs) => {
      const state = { ...inputs, r: 1, s: 1, v: [0, 0, 0, 0], updates: 0 };
      body(state);
      return state;
    },
  };
}

export const THREADS = 8;
export const INTEGERS = Object.keys(VARIABLES).filter((name) => !isFloat(VARIABLES[name]));
export const FLOATS = Object.keys(VARIABLES).filter((name) => isFloat(VARIABLES[name]));
export const RESULTS = [...FLOATS, ...Object.keys(ROUGH), ...range(4, (k) => `v[${k}]`)];
export const SCHEMA = { three: 'f32', integers: 'i64[]', floats: 'f64[]', results: 'f64[]' };

export function ulpsApart(actual, expected, type) {
  if (Object.is(actual, expected)) return 0;
  return Math.abs(actual - expected) / 2 ** (Math.floor(Math.log2(expected)) - (type === 'f32' ? 23 : 52));
}

export function sourceOf(programs) {
  const place = (array, names, name) => `${array}[i * ${names.length} + ${names.indexOf(name)}]`;
  const load = (array, names) =>
    names.map((name) => `let ${name} = t.${VARIABLES[name]}(${place(array, names, name)});`);
  const store = (array, names) => names.map((name) => `${place(array, names, name)} = ${name};`);
  const parts = programs.flatMap(({ text }, at) => [
    `{ const i = ${at * THREADS} + t.global.x, v = t.array('f32', 4); let r = t.f32(1), s = t.f64(1);`,
    ...load('integers', INTEGERS),
    ...load('floats', FLOATS),
    text,
    ...store('integers', INTEGERS),
    ...store('results', RESULTS),
    '}',
  ]);
  return `({ three, integers, floats, results }, t) => {\n${parts.join('\n')}\n}`;
}

/** Has `launch(stream, args)` run on a new stream, with each thread's inputs. Resolves to the integers and the results. */
export async function resultsOn(device, inputs, launch) {
  const stream = device.stream();
  const column = (names) => inputs.flatMap((values) => names.map((name) => values[name]));
  const args = {
    three: 3,
    integers: stream.upload(BigInt64Array.from(column(INTEGERS))),
    floats: stream.upload(Float64Array.from(column(FLOATS))),
    results: stream.zeros('f64', inputs.length * RESULTS.length),
  };
  launch(stream, args);
  const results = await Promise.all([stream.download(args.integers), stream.download(args.results)]);
  stream.free();
  return results;
}
