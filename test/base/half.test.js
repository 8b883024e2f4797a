import assert from 'node:assert/strict';
import { test } from 'node:test';
import { fromBf16Bits, fromF16Bits, toBf16Bits, toF16Bits } from '../../dist/base/half.js';

for (const [name, encode, decode, fractionBits, bias] of [
  ['f16', toF16Bits, fromF16Bits, 10, 15],
  ['bf16', toBf16Bits, fromBf16Bits, 7, 127],
]) {
  test(`${name}: every value is as IEEE 754 defines it, and ties round to even`, () => {
    const infinity = (2 * bias + 1) << fractionBits;
    const valueAt = (bits) => {
      const [exponent, fraction] = [bits >> fractionBits, (bits % 2 ** fractionBits) / 2 ** fractionBits];
      return exponent === 0 ? fraction * 2 ** (1 - bias) : (1 + fraction) * 2 ** (exponent - bias);
    };
    for (let bits = 0; bits < infinity; bits++) {
      const [value, middle] = [valueAt(bits), (valueAt(bits) + valueAt(bits + 1)) / 2];
      assert.deepEqual([decode(bits), decode(bits | 0x8000)], [value, -value]);
      const found = [value, -value, middle * (1 - 2 ** -40), middle, middle * (1 + 2 ** -40)].map(encode);
      assert.deepEqual(found, [bits, bits | 0x8000, bits, bits + (bits % 2), bits + 1]);
      assert.equal(encode(-middle), encode(middle) | 0x8000);
    }
    for (let bits = 0; bits < 65_536; bits++) {
      const value = decode(bits);
      assert.equal(Number.isNaN(value), (bits & 0x7fff) > infinity);
      assert.equal(encode(value), Number.isNaN(value) ? 0x7fff : bits);
    }
    assert.deepEqual([Number.MIN_VALUE, -1e-300].map(encode), [0, 0x8000]);
    assert.deepEqual(
      [1e300, -Infinity, Number.NaN].map((value) => decode(encode(value))),
      [Infinity, -Infinity, Number.NaN],
    );
  });
}
