// Counts of the bits in integers of 32 or 64 bits.

import { type Expression, isLong } from '../../ir.js';
import { type Builder, type Builtin, builtin } from '../builder.js';
import { binary, bits, select, unary } from '../operators.js';
import { byValue, convert, integer, literal, operation } from '../types/types.js';
import { highWord } from './random.js';
import { lifted } from './vectors.js';

const ones = (word: Expression): Expression => operation('popCount', 'i32', convert(word, 'i32'));

/** The zeros under the lowest one are the only bits that subtracting 1 sets. */
const zerosUnder = (word: Expression): Expression => ones(binary('&', unary('~', word), binary('-', word, literal(1))));

/** A negative index counts as 32 bits, as in JavaScript, so that a result does not depend on the launch's size. */
function wordsOf(builder: Builder, operand: Expression): Expression[] {
  const value = builder.hold(integer(bits(builder.hold(operand)), 'This'));
  const high =
    value.type === 'index'
      ? [byValue('max', highWord(value), literal(0))]
      : isLong(value.type)
        ? [highWord(value)]
        : [];
  return [value, ...high].map((word) => builder.hold(convert(word, 'i32')));
}

export const BITS: Readonly<Record<string, Builtin>> = {
  popCount: lifted(
    builtin(1, ({ builder, scalar }) =>
      wordsOf(builder, scalar(0))
        .map(ones)
        .reduce((a, b) => binary('+', a, b)),
    ),
  ),
  trailingZeros: lifted(
    builtin(1, ({ builder, scalar }) => {
      const [low, high] = wordsOf(builder, scalar(0));
      if (!high) return zerosUnder(low);
      return select(convert(low, 'bool'), zerosUnder(low), binary('+', literal(32), zerosUnder(high)));
    }),
  ),
};
