// Instructions with their meanings, from the PTX manual. A case is [text, result's type, sources' types, reference].
// An integer is a bigint of its type's sign, and a float is its bits. A reference gives undefined where PTX promises nothing.

import * as exact from './exact.js';

export const widthOf = (type) => (type.endsWith('x2') ? 32 : Number(/\d+/.exec(type)));
const MODES = ['rn', 'rz', 'rm', 'rp'];
const INTEGERS = ['s16', 'u16', 's32', 'u32', 's64', 'u64'];
const bit = (value, at) => (value >> BigInt(at)) & 1n;
const fromBits = (count, bitAt) =>
  Array.from({ length: count }, (_, i) => bitAt(i) << BigInt(i)).reduce((a, b) => a | b);
const least = (a, b) => (a - b < 0n ? a : b);
const size = (a) => (a < 0n ? -a : a);
const lengthOf = (a) => (a === 0n ? 0 : a.toString(2).length);

function clamp(value, type) {
  const end = 1n << BigInt(widthOf(type) - (type[0] === 's' ? 1 : 0));
  return -least(-least(value, end - 1n), type[0] === 's' ? end : 0n);
}

const plain = (opcode, result, sources, reference) => [
  `${opcode} %0, ${sources.map((_, i) => `%${i + 1}`).join(', ')};`,
  result,
  sources,
  reference,
];
const same = (opcode, type, count, reference) => plain(`${opcode}.${type}`, type, Array(count).fill(type), reference);
const tested = (opcode, sources, reference) => [
  `{ .reg .pred p; ${opcode} p, ${sources.map((_, i) => `%${i + 1}`).join(', ')}; selp.u32 %0, 1, 0, p; }`,
  'u32',
  sources,
  (...values) => BigInt(reference(...values)),
];

const ORDERS = {
  eq: (c) => c === 0,
  ne: (c) => c < 0 || c > 0,
  lt: (c) => c < 0,
  le: (c) => c <= 0,
  gt: (c) => c > 0,
  ge: (c) => c >= 0,
};

function* integerCases(type) {
  const [bits, signed] = [widthOf(type), type[0] === 's'];
  const [width, wide] = [BigInt(bits), type[0] + 2 * bits];
  const divides = (a, b) => b !== 0n && !(signed && a === -(1n << (width - 1n)) && b === -1n);
  yield same('add', type, 2, (a, b) => a + b);
  yield same('sub', type, 2, (a, b) => a - b);
  yield same('mul.lo', type, 2, (a, b) => a * b);
  yield same('mul.hi', type, 2, (a, b) => (a * b) >> width);
  yield same('mad.lo', type, 3, (a, b, c) => a * b + c);
  yield same('mad.hi', type, 3, (a, b, c) => ((a * b) >> width) + c);
  yield same('div', type, 2, (a, b) => (divides(a, b) ? a / b : undefined));
  yield same('rem', type, 2, (a, b) => (divides(a, b) ? a % b : undefined));
  yield same('min', type, 2, least);
  yield same('max', type, 2, (a, b) => -least(-a, -b));
  yield plain(`shr.${type}`, type, [type, 'count32'], (a, b) => a >> least(b, width));
  for (const [name, holds] of Object.entries(ORDERS))
    yield tested(`setp.${name}.${type}`, [type, type], (a, b) => holds(Number(a - b)));
  for (const to of INTEGERS) {
    yield plain(`cvt.${to}.${type}`, to, [type], (a) => a);
    const loses = to[0] === type[0] ? widthOf(to) < bits : signed || widthOf(to) <= bits;
    if (loses) yield plain(`cvt.sat.${to}.${type}`, to, [type], (a) => clamp(a, to));
  }
  if (signed) yield* [same('neg', type, 1, (a) => -a), same('abs', type, 1, size)];
  if (bits < 64) {
    yield plain(`mul.wide.${type}`, wide, [type, type], (a, b) => a * b);
    yield plain(`mad.wide.${type}`, wide, [type, type, wide], (a, b, c) => a * b + c);
  }
  if (bits === 16) return;
  yield same('sad', type, 3, (a, b, c) => size(a - b) + c);
  yield plain(`bfind.${type}`, 'u32', [type], (a) => BigInt(lengthOf(a < 0n ? ~a : a) - 1));
  yield plain(`bfe.${type}`, type, [type, 'count32', 'count32'], (a, position, length) => {
    const [start, count] = [Number(position), Number(length)];
    const fill = signed && count > 0 ? bit(a, Math.min(start + count - 1, bits - 1)) : 0n;
    return fromBits(bits, (i) => (i < count && start + i < bits ? bit(a, start + i) : fill));
  });
  if (signed) return;
  yield [
    `{ .reg .${type} low; add.cc.${type} low, %1, %2; addc.${type} %0, %3, 0; }`,
    type,
    [type, type, type],
    (a, b, c) => ((a + b) >> width) + c,
  ];
  yield [
    `{ .reg .${type} low; sub.cc.${type} low, %1, %2; subc.${type} %0, %3, 0; }`,
    type,
    [type, type, type],
    (a, b, c) => ((a - b) >> width) + c,
  ];
  yield [
    `{ .reg .${type} low; mad.lo.cc.${type} low, %1, %2, %3; madc.hi.${type} %0, %1, %2, 0; }`,
    type,
    [type, type, type],
    (a, b, c) => (a * b + c) >> width,
  ];
}

function* bitCases(type) {
  const bits = widthOf(type);
  yield same('and', type, 2, (a, b) => a & b);
  yield same('or', type, 2, (a, b) => a | b);
  yield same('xor', type, 2, (a, b) => a ^ b);
  yield same('not', type, 1, (a) => ~a);
  yield same('cnot', type, 1, (a) => BigInt(a === 0n));
  yield plain(`shl.${type}`, type, [type, 'count32'], (a, b) => a << b);
  if (bits === 16) return;
  yield plain(`popc.${type}`, 'u32', [type], (a) => BigInt(a.toString(2).replaceAll('0', '').length));
  yield plain(`clz.${type}`, 'u32', [type], (a) => BigInt(bits - lengthOf(a)));
  yield same('brev', type, 1, (a) => fromBits(bits, (i) => bit(a, bits - 1 - i)));
  yield plain(`bfi.${type}`, type, [type, type, 'count32', 'count32'], (a, b, start, count) =>
    fromBits(bits, (i) => (i >= start && i < start + count ? bit(a, i - Number(start)) : bit(b, i))),
  );
}

const part = (value, at, bits, signed) => (signed ? BigInt.asIntN : BigInt.asUintN)(bits, value >> BigInt(at * bits));

const WORD_CASES = [
  same('add.sat', 's32', 2, (a, b) => clamp(a + b, 's32')),
  same('sub.sat', 's32', 2, (a, b) => clamp(a - b, 's32')),
  same('mul24.lo', 's32', 2, (a, b) => part(a, 0, 24, true) * part(b, 0, 24, true)),
  same('mul24.hi', 'u32', 2, (a, b) => (part(a, 0, 24) * part(b, 0, 24)) >> 16n),
  same('prmt', 'b32', 3, (a, b, c) =>
    fromBits(32, (i) => {
      const nibble = Number(part(c, i >> 3, 4));
      return bit((b << 32n) | a, 8 * (nibble & 7) + (nibble & 8 ? 7 : i & 7));
    }),
  ),
  plain('prmt.b32.f4e', 'b32', ['b32', 'b32', 'b32'], (a, b, c) => ((b << 32n) | a) >> (8n * (c & 3n))),
  plain('shf.l.wrap.b32', 'b32', ['b32', 'b32', 'count32'], (a, b, c) => (((b << 32n) | a) << (c & 31n)) >> 32n),
  plain('shf.r.clamp.b32', 'b32', ['b32', 'b32', 'count32'], (a, b, c) => ((b << 32n) | a) >> least(c, 32n)),
  plain('bmsk.clamp.b32', 'b32', ['count32', 'count32'], (a, b) => ((1n << b) - 1n) << a),
  plain('szext.wrap.s32', 's32', ['s32', 'count32'], (a, b) => BigInt.asIntN(Number(b & 31n), a)),
  ['lop3.b32 %0, %1, %2, %3, 0xCA;', 'b32', ['b32', 'b32', 'b32'], (a, b, c) => (a & b) | (~a & c)],
  same('dp4a.s32', 'u32', 3, (a, b, c) =>
    [0, 1, 2, 3].reduce((sum, i) => sum + part(a, i, 8, true) * part(b, i, 8), c),
  ),
  same('dp2a.hi.u32', 's32', 3, (a, b, c) =>
    [0, 1].reduce((sum, i) => sum + part(a, i, 16) * part(b, 2 + i, 8, true), c),
  ),
  ['{ .reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, l}; }', 'b32', ['b32'], (a) => (a >> 16n) | (a << 16n)],
  same('vabsdiff4.u32.u32', 'u32', 3, (a, b) =>
    fromBits(32, (i) => bit(size(part(a, i >> 3, 8) - part(b, i >> 3, 8)), i & 7)),
  ),
  plain('vabsdiff2.u32.u32.u32.add', 'u32', ['u32', 'u32', 'u32'], (a, b, c) =>
    [0, 1].reduce((sum, i) => sum + size(part(a, i, 16) - part(b, i, 16)), c),
  ),
  plain('cvt.s32.s8', 's32', ['u32'], (a) => part(a, 0, 8, true)),
];

const OPERATIONS = {
  add: [2, (mode, a, b) => exact.add(a, b, mode)],
  sub: [2, (mode, a, b) => exact.add(a, exact.negate(b), mode)],
  mul: [2, (_, a, b) => exact.multiply(a, b)],
  fma: [3, (mode, a, b, c) => exact.add(exact.multiply(a, b), c, mode)],
  div: [2, (_, a, b) => exact.divide(a, b)],
  rcp: [1, (_, a) => exact.divide(exact.whole(1n), a)],
  sqrt: [1, (_, a) => exact.root(a)],
};

function arithmetic(name, mode, type) {
  const [, operate] = OPERATIONS[name];
  return (...sources) => exact.encode(operate(mode, ...sources.map((it) => exact.decode(it, type))), type, mode);
}

const signOf = (type) => 1n << BigInt(widthOf(type) - 1);
const flushed = (bits) => (bits & 0x7f800000n ? bits : bits & signOf('f32'));

function extreme(type, side) {
  return (a, b) => {
    if (exact.isNaNBits(a, type) || exact.isNaNBits(b, type)) return exact.isNaNBits(a, type) ? b : a;
    const order = exact.compare(exact.decode(a, type), exact.decode(b, type)) || Number(b - a);
    return order * side > 0 ? a : b;
  };
}

function* floatCases(type) {
  const half = widthOf(type) === 16;
  const value = (bits) => exact.decode(bits, type);
  for (const mode of half ? ['rn'] : MODES) {
    for (const [name, [count]] of Object.entries(OPERATIONS).slice(0, half ? 4 : undefined)) {
      const one = arithmetic(name, mode, type);
      yield same(`${name}.${mode}`, type, count, one);
      const lane = (sources, i) => one(...sources.map((it) => part(it, i, 16))) << BigInt(16 * i);
      if (half) yield same(`${name}.rn`, `${type}x2`, count, (...sources) => lane(sources, 0) | lane(sources, 1));
    }
  }
  yield same('min', type, 2, extreme(type, -1));
  yield same('max', type, 2, extreme(type, 1));
  yield same('neg', type, 1, (a) => a ^ signOf(type));
  yield same('abs', type, 1, (a) => a & (signOf(type) - 1n));
  for (const [name, holds] of Object.entries(ORDERS)) {
    const order = (a, b) => exact.compare(value(a), value(b));
    yield tested(`setp.${name}.${type}`, [type, type], (a, b) => holds(order(a, b)));
    yield tested(`setp.${name}u.${type}`, [type, type], (a, b) => holds(order(a, b)) || Number.isNaN(order(a, b)));
  }
  for (const mode of MODES) {
    for (const other of ['s32', 'u32', 's64', 'u64']) {
      yield plain(`cvt.${mode}.${type}.${other}`, type, [other], (a) => exact.encode(exact.whole(a), type, mode));
      yield plain(`cvt.${mode}i.${other}.${type}`, other, [type], (a) => {
        const { rough } = value(a);
        if (Number.isNaN(rough)) return type === 'f64' || widthOf(other) === 64 ? signOf(other) : 0n;
        return clamp(Number.isFinite(rough) ? exact.toInteger(value(a), mode) : BigInt(Math.sign(rough)) << 64n, other);
      });
    }
    yield plain(`cvt.${mode}i.${type}.${type}`, type, [type], (a) =>
      Number.isFinite(value(a).rough)
        ? exact.encode(exact.whole(exact.toInteger(value(a), mode)), type) | (a & signOf(type))
        : a,
    );
    for (const wider of ['f32', 'f64'].filter((it) => widthOf(it) > widthOf(type)))
      yield plain(`cvt.${mode}.${type}.${wider}`, type, [wider], (a) =>
        exact.encode(exact.decode(a, wider), type, mode),
      );
  }
  if (type !== 'f64')
    yield plain(`cvt.${half ? 'f32' : 'f64'}.${type}`, half ? 'f32' : 'f64', [type], (a) =>
      exact.encode(value(a), half ? 'f32' : 'f64'),
    );
  const narrowed = (a) => exact.encode(exact.decode(a, 'f32'), type);
  if (half)
    yield plain(`cvt.rn.${type}x2.f32`, `${type}x2`, ['f32', 'f32'], (a, b) => (narrowed(a) << 16n) | narrowed(b));
  else yield same('copysign', type, 2, (a, b) => (a & signOf(type)) | (b & (signOf(type) - 1n)));
}

const ONE = 0x3f800000n;
const SINGLE_CASES = [
  // 4,097 squared is just between two singles, so the least addend decides the rounding.
  [
    'fma.rn.f32 %0, 0f45800800, 0f45800800, %1;',
    'f32',
    ['f32'],
    (c) => arithmetic('fma', 'rn', 'f32')(0x45800800n, 0x45800800n, c),
  ],
  same('add.rn.ftz', 'f32', 2, (a, b) => flushed(arithmetic('add', 'rn', 'f32')(flushed(a), flushed(b)))),
  plain('cvt.sat.f32.f32', 'f32', ['f32'], (a) =>
    exact.decode(a, 'f32').rough > 0 ? least(a, ONE) : a === signOf('f32') ? undefined : 0n,
  ),
  // The result is doubled, since CUDA 13.0's assembler can turn a 1.0 that is widened at once into the integer 1.
  [
    '{ .reg .f32 t; set.lt.f32.f32 t, %1, %2; add.f32 %0, t, t; }',
    'f32',
    ['f32', 'f32'],
    (a, b) => (exact.compare(exact.decode(a, 'f32'), exact.decode(b, 'f32')) < 0 ? 0x40000000n : 0n),
  ],
  tested('testp.subnormal.f32', ['f32'], (a) => flushed(a) !== a),
  plain('slct.u32.s32', 'u32', ['u32', 'u32', 's32'], (a, b, c) => (c >= 0n ? a : b)),
];

const onHalves = (opcode, reference) =>
  plain(opcode, 'b32', ['b32', 'b32'], (a, b) =>
    fromBits(32, (i) => bit(reference(part(a, i >> 4, 16, true), part(b, i >> 4, 16, true)), i & 15)),
  );
const HALF_WORD_CASES = [
  onHalves('add.s16x2', (a, b) => a + b),
  onHalves('min.s16x2.relu', (a, b) => -least(0n, -least(a, b))),
];

/** Of the finite values with these bits of exponent and fraction, up to the pattern `largest`, the nearest. */
function toByte(bits, exponent, fraction, largest) {
  const value = new Float32Array(Uint32Array.of(Number(bits)).buffer)[0];
  const sizeOf = (code) =>
    (code >> fraction ? 2 ** fraction + (code % 2 ** fraction) : 2 * code) *
    2 ** ((code >> fraction) + 1 - 2 ** (exponent - 1) - fraction);
  let code = 0;
  const pastMiddle = () => 2 * Math.abs(value) - (sizeOf(code) + sizeOf(code + 1));
  while (code < largest && (pastMiddle() > 0 || (pastMiddle() === 0 && code & 1))) code++;
  return Number.isNaN(value) ? 0x7fn : BigInt(code) | ((bits >> 24n) & 0x80n);
}

const toBytes = (name, ...format) =>
  plain(
    `cvt.rn.satfinite.${name}x2.f32`,
    'b16',
    ['f32', 'f32'],
    (a, b) => (toByte(a, ...format) << 8n) | toByte(b, ...format),
  );
const NARROW_CASES = [
  toBytes('e4m3', 4, 3, 0x7e),
  toBytes('e5m2', 5, 2, 0x7b),
  plain('cvt.rn.f16x2.e5m2x2', 'f16x2', ['b16'], (a) => ((a & 0xff00n) << 16n) | ((a & 0xffn) << 8n)),
  [
    '{ .reg .b32 t; cvt.rna.tf32.f32 t, %1; and.b32 %0, t, 0xffffe000; }',
    'b32',
    ['f32'],
    (a) => (exact.isNaNBits(a, 'f32') ? undefined : (a + 0x1000n) & ~0x1fffn),
  ],
];

/** Each family, and the oldest architecture that has all of it. */
export const FAMILIES = [
  ['integers', 75, INTEGERS.flatMap((type) => [...integerCases(type)])],
  ['bits', 75, [...['b16', 'b32', 'b64'].flatMap((type) => [...bitCases(type)]), ...WORD_CASES]],
  ['halves of words', 90, HALF_WORD_CASES],
  ['f32', 75, [...floatCases('f32'), ...SINGLE_CASES]],
  ['f64', 75, [...floatCases('f64')]],
  ['f16', 80, [...floatCases('f16')]],
  ['fp8 and tf32', 89, NARROW_CASES],
  ['bf16', 90, [...floatCases('bf16')]],
];
