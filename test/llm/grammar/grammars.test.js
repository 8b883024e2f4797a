// Masks of JSON schemas: random walks over them are checked by JSON.parse and Ajv, and known values must get through.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { once } from 'node:events';
import { after, test as anyTest } from 'node:test';
import { promisify } from 'node:util';
import { Grammars } from '../../../dist/llm/grammar/grammars.js';
import { readTokenizer } from '../../../dist/llm/tokenizer/tokenizer.js';
import { needs } from '../../support/installed.js';
import { seeded, sweep } from '../../support/random.js';
import { jsonOf, modelFolder } from '../models.js';
import { SCHEMAS } from './schemas.js';

const VOCABULARY = 421;
const utf8 = new TextDecoder('utf8', { fatal: true, ignoreBOM: true });
const has = (mask, token) => ((mask[token >> 5] >>> token) & 1) === 1;
const test = (name, run) => anyTest(name, needs('ajv'), run);
const load = async (name) => (await import(name)).default;
const ajvFrom = async (name) => (await load('ajv-formats'))(new (await load(name))({ strict: false, logger: false }));
const [ajv07, ajv2020] = needs('ajv').skip ? [] : await Promise.all(['ajv', 'ajv/dist/2020.js'].map(ajvFrom));
const validator = (schema) => (schema.$schema ? ajv07 : ajv2020).compile(schema);

async function setUp(name) {
  const tokenizer = await readTokenizer(modelFolder(name));
  const added = jsonOf(name, 'tokenizer.json').added_tokens.filter((token) => token.special);
  const special = new Set(added.map(({ id }) => id));
  const bytes = Array.from({ length: VOCABULARY }, (_, token) => Buffer.from(tokenizer.bytesOf(token)));
  const stop = added.at(-1).id;
  const grammars = new Grammars(tokenizer, VOCABULARY, { cached: 1 });
  after(() => grammars.free());
  const compile = (schema, signal) => grammars.compile(JSON.stringify(schema), [stop], signal);

  /** The text of a random walk. It leans more and more towards tokens that end things. */
  async function walk(grammar, random) {
    const [matcher, chosen] = [grammar.matcher(), []];
    const eagerness = random.pick([0.002, 0.02, 0.1]);
    for (;;) {
      const mask = await matcher.next(chosen.at(-1));
      assert.equal(mask.length, Math.ceil(VOCABULARY / 32));
      const allowed = [...Array(mask.length * 32).keys()].filter((token) => has(mask, token));
      const text = Buffer.concat(chosen.map((token) => bytes[token]));
      assert.ok(allowed.length > 0 && chosen.length < 3000, `There is no way on from ${text}`);
      assert.ok(allowed.every((token) => token === stop || (!special.has(token) && bytes[token]?.length > 0)));
      const closing = allowed.filter((token) => token === stop || /^["\]},@.]$/.test(bytes[token]));
      chosen.push(
        random.pick(closing.length > 0 && random.chance(Math.min(0.7, chosen.length * eagerness)) ? closing : allowed),
      );
      if (chosen.at(-1) !== stop) continue;
      matcher.free();
      return utf8.decode(text);
    }
  }

  /** Whether the masks let the text through, in the longest tokens that spell it, and then a stop. */
  async function allows(grammar, text) {
    const matcher = grammar.matcher();
    let mask = await matcher.next();
    let rest = Buffer.from(text);
    while (rest.length > 0) {
      const fitting = bytes.filter(
        (it, token) => !special.has(token) && it.length > 0 && it.equals(rest.subarray(0, it.length)),
      );
      const token = bytes.indexOf(fitting.sort((a, b) => b.length - a.length)[0]);
      if (!has(mask, token)) break;
      rest = rest.subarray(bytes[token].length);
      mask = await matcher.next(token);
    }
    matcher.free();
    return rest.length === 0 && has(mask, stop);
  }

  async function check(schema, examples, walks, random) {
    const [grammar, validate] = [await compile(schema), validator(schema)];
    for (let count = 0; count < walks; count++) {
      const text = await walk(grammar, random);
      assert.ok(
        validate(JSON.parse(text)),
        `${text} does not meet ${JSON.stringify(schema)}: ${ajv07.errorsText(validate.errors)}`,
      );
    }
    for (const example of examples) {
      const text = JSON.stringify(example);
      assert.equal(await allows(grammar, text), validate(example), `${text} for ${JSON.stringify(schema)}`);
    }
    grammar.free();
  }
  return { tokenizer, added, bytes, stop, grammars, compile, walk, allows, check };
}

const [llama, fallback] = await Promise.all(['llama', 'byte-fallback'].map(setUp));
const { compile, allows, check, stop } = llama;

for (const [name, { tokenizer, added, check }] of Object.entries({ 'byte-level': llama, 'byte-fallback': fallback })) {
  test(`${name}: the bytes of a text's tokens are the text, and a special token's are its name`, async () => {
    const text = 'the rain\n é日本🚀';
    const tokens = (await tokenizer.encode(text)).filter((token) => !added.some(({ id }) => id === token));
    assert.equal(String(Buffer.concat(tokens.map((token) => tokenizer.bytesOf(token)))).trimStart(), text);
    for (const { id, content } of added) assert.equal(utf8.decode(tokenizer.bytesOf(id)), content);
    for (const lacking of [-1, VOCABULARY, 0.5]) assert.equal(tokenizer.bytesOf(lacking).length, 0);
  });

  test(`${name}: every walk is valid, and the examples get through`, async () => {
    for (const [title, [schema, ...examples]] of Object.entries(SCHEMAS)) {
      for (const example of examples) assert.ok(validator(schema)(example), title);
      await check(schema, examples, sweep(16), seeded(title.length));
    }
  });
}

test('numbers keep to random bounds, and reach them', async () => {
  for (let seed = 0; seed < sweep(120); seed++) {
    const random = seeded(seed);
    const number = () => (random.below(4000) - 2000) / random.pick([1, 1, 10, 1000, 1e-9]);
    const [low, high] = [number(), number()].sort((a, b) => a - b);
    const schema = {
      type: high - low > 2 && random.chance(0.5) ? 'integer' : 'number',
      [random.pick(['minimum', 'exclusiveMinimum', 'default'])]: low,
      [random.pick(['maximum', 'exclusiveMaximum', 'default'])]: high,
    };
    const near = [low, high].flatMap((bound) => [bound, Math.floor(bound), Math.ceil(bound), bound - 0.5, bound + 1]);
    await check(schema, [...near, 0, number()], 3, random);
  }
  await check({ type: 'number', minimum: 1e-30, maximum: 2e-30 }, [], 3, seeded(0));
  await check({ type: 'number', minimum: -Number.MAX_VALUE, maximum: Number.MAX_VALUE }, [1.5], 1, seeded(0));
});

test('random patterns allow just the strings in which they find a match', async () => {
  const ATOMS = ['a', 'b', '"', '\\\\', '.', '\\d', '\\s', '[^a]', '[a-cé-日]', '🚀', '\\W'];
  for (let seed = 0; seed < sweep(160); seed++) {
    const { pick, below, chance } = seeded(seed);
    const term = (depth) => {
      if (chance(0.08)) return pick(['^', '$', `(?=${pick(ATOMS)})`, `(?!${pick(ATOMS)}+$)`]);
      const atom = depth < 2 && chance(0.25) ? `(${sequence(depth + 1)}|${sequence(depth + 1)})` : pick(ATOMS);
      return atom + pick(['', '', '', '*', '+?', '?', '{2}', '{0,2}', '{1,}']);
    };
    const sequence = (depth) => Array.from({ length: below(3) + 1 - Math.min(depth, 1) }, () => term(depth)).join('');
    const schema = { type: 'string', pattern: `${pick(['^', '^', ''])}${sequence(0)}${pick(['$', ''])}`, maxLength: 5 };
    const texts = Array.from({ length: 12 }, () =>
      Array.from({ length: below(5) }, () => pick([...'aab"\\1 \né日🚀'])).join(''),
    );
    await check(schema, texts, 2, seeded(seed)).catch((error) => {
      if (!/No JSON value/.test(error.message) || texts.some((text) => validator(schema)(text))) throw error;
    });
  }
});

test('a long limit counts characters, however they are spelt', async () => {
  const grammar = await compile({ type: 'string', maxLength: 30 });
  for (const character of ['a', 'é', '🚀', '\\n', '\\u00e9', '\\ud83d\\ude80']) {
    assert.equal(await allows(grammar, `"${character.repeat(30)}"`), true, character);
    assert.equal(await allows(grammar, `"${character.repeat(31)}"`), false, character);
  }
  grammar.free();
});

test('a long limit beside a pattern or a format is counted, and the string can always end', async () => {
  // As pydantic writes an HttpUrl.
  await check({ type: 'string', format: 'uri', minLength: 1, maxLength: 2083 }, ['https://a.org/b'], 1, seeded(0));
  const examples = [30, 37, 38].map((count) => `${'a'.repeat(count)}@bé`);
  await check({ type: 'string', pattern: '^a+@bé+$', maxLength: 40 }, examples, 4, seeded(0));
});

test('a long minimum is counted', async () => {
  const examples = [39, 40, 45, 46].map((count) => 'é'.repeat(count));
  await check({ type: 'string', minLength: 40, maxLength: 45 }, examples, 2, seeded(0));
  (await compile({ type: 'string', minLength: 60_000 })).free();
});

test('whitespace and digits are bounded, and a stop is allowed only at the end', async () => {
  const grammar = await compile({ type: 'object' });
  for (const text of [JSON.stringify({ a: [{ b: [1] }] }, null, 4), ' {"a": 1, "b": [ ]}'])
    assert.ok(await allows(grammar, text), text);
  for (const text of [
    '{"a":[\n\n1]}',
    `{"a":[${' '.repeat(30)}]}`,
    `{"a":[\n${' '.repeat(25)}]}`,
    '{} ',
    '{"a":1',
    `{"a":${'1'.repeat(21)}}`,
  ]) {
    assert.equal(await allows(grammar, text), false, text);
  }
  grammar.free();
});

test('a stop token that is also text is allowed only where the text is complete', async () => {
  const one = llama.bytes.findIndex((bytes) => String(bytes) === '1');
  const two = llama.bytes.findIndex((bytes) => String(bytes) === '2');
  const grammar = await llama.grammars.compile('{"type":"integer"}', [one]);
  const matcher = grammar.matcher();
  grammar.free();
  assert.equal(has(await matcher.next(), one), false);
  const mask = await matcher.next(two);
  assert.deepEqual([has(mask, one), has(mask, stop)], [true, false]);
  await assert.rejects(matcher.next(stop), { name: 'RangeError', message: /does not allow the token/ });
  matcher.free();
  await assert.rejects(matcher.next(two), /after free/);
});

test('what is bad, unsupported or impossible is refused by name', async () => {
  const deep = Array.from({ length: 200 }).reduce((items) => ({ items }), {});
  for (const [schema, message] of [
    [
      { properties: { a: { type: 'array', uniqueItems: true } } },
      /"uniqueItems" at "#\/properties\/a" is not supported/,
    ],
    ...['if', 'not', 'contains', 'patternProperties', 'dependentRequired', 'unevaluatedProperties'].map((keyword) => [
      { [keyword]: { type: 'null' } },
      new RegExp(`"${keyword}" at "#" is not supported`),
    ]),
    [{ multipleOf: 5 }, /"multipleOf"/],
    [{ type: 'object', minProperties: 2 }, /"minProperties"/],
    [{ oneOf: [{ type: 'integer' }, { type: 'number' }] }, /"oneOf".*Use "anyOf"/],
    [{ format: 'regex' }, /"format" at "#" is "regex"/],
    [{ pattern: '(a)\\1' }, /"pattern".*\\1 is not supported/],
    [{ pattern: '(' }, /"pattern".*Unterminated group/],
    [{ pattern: 'a{99999999}' }, /too many states/],
    [{ type: 'array', minItems: 60_000 }, /more than 50000 rules/],
    [{ type: 'text' }, /"type" at "#" has "text"/],
    [{ maxLength: -1 }, /"maxLength" at "#" must be a count, not -1/],
    [{ items: 3 }, /at "#\/items" must be an object or a boolean, not 3/],
    [{ $ref: 'other.json' }, /"\$ref" at "#" is "other.json"/],
    [{ $ref: '#/constructor' }, /"\$ref"/],
    [{ anyOf: [{ $ref: '#' }] }, /leads back to itself/],
    [deep, /nested more than 128/],
    [{ description: 'a'.repeat(300_000) }, /past the limit of 256 KiB/],
    ...[
      false,
      { enum: [] },
      { type: 'string', minLength: 99, maxLength: 98 },
      { properties: { a: { $ref: '#' } }, required: ['a'] },
    ].map((schema) => [schema, /No JSON value/]),
  ]) {
    await assert.rejects(compile(schema), { name: 'RangeError', message });
  }
  await assert.rejects(llama.grammars.compile('{', []), { name: 'RangeError', message: /not JSON/ });
});

test('a lenient schema does without what cannot be enforced, and keeps the rest', async () => {
  const properties = {
    a: { type: 'array', uniqueItems: true, items: { type: 'number', multipleOf: 0.5, not: { const: 1 } } },
    b: { oneOf: [{ format: 'regex' }, { pattern: '(a)\\1' }] },
  };
  const grammar = await compile({ 'x-lenient': true, properties });
  assert.equal(await allows(grammar, '{"a":[1.5],"b":"x"}'), true);
  assert.equal(await allows(grammar, '{"a":["x"]}'), false);
  grammar.free();
  await assert.rejects(compile({ properties: { c: { 'x-lenient': true }, ...properties } }), /uniqueItems/);
});

/** Checking its one value takes the regular expression for ever. */
const ENDLESS = { enum: [`${'a'.repeat(99)}!`], pattern: '^(a+)+$' };

test('masks go on while another schema compiles, and an abort ends that', async () => {
  const grammar = await compile({ type: 'boolean' });
  const abort = new AbortController();
  const endless = compile(ENDLESS, abort.signal);
  assert.ok(await allows(grammar, 'true'));
  abort.abort(new Error('Enough'));
  await assert.rejects(endless, /Enough/);
  assert.ok(await allows(grammar, 'false'));
  grammar.free();
});

test("a thread that dies fails only its own schema's matchers, and that schema compiles again", async () => {
  const sound = await compile({ type: 'boolean' });
  const grammars = new Grammars(llama.tokenizer, VOCABULARY);
  const [doomed, [worker]] = await Promise.all([grammars.compile('{"type":"null"}', [stop]), once(process, 'worker')]);
  await worker.terminate();
  await assert.rejects(doomed.matcher().next(), /thread ended/);
  assert.ok(await allows(await grammars.compile('{"type":"null"}', [stop]), 'null'));
  assert.ok(await allows(sound, 'true'));
  sound.free();
  grammars.free();
});

test('a schema past the time limit is refused', async () => {
  const grammars = new Grammars(llama.tokenizer, VOCABULARY, { timeoutMs: 50 });
  await assert.rejects(grammars.compile(JSON.stringify(ENDLESS), []), {
    name: 'RangeError',
    message: /limit of 0.05 s/,
  });
});

test('schemas are shared and cached, wait for a thread, and end with free()', async () => {
  const grammars = new Grammars(llama.tokenizer, VOCABULARY, { threads: 1 });
  const start = (type) => grammars.compile(JSON.stringify({ type }), [stop]);
  const [first, same] = await Promise.all([start('null'), start('null')]);
  let second;
  const waiting = start('boolean').then((grammar) => (second = grammar));
  first.free();
  first.free();
  assert.ok(await allows(same, 'null'));
  assert.equal(second, undefined);
  same.free();
  assert.ok(await allows(await waiting, 'true'));
  second.free();
  // A cached schema is ready with no turn of the event loop.
  const cached = await Promise.race([start('boolean'), new Promise(setImmediate)]);
  const pending = [cached.matcher().next(), start('string')];
  grammars.free();
  await Promise.all([...pending, start('null')].map((it) => assert.rejects(it, /after its model's free/)));
});

test('a program ends by itself with a matcher that it has not freed', async () => {
  const url = (path) => JSON.stringify(new URL(`../../../dist/llm/${path}.js`, import.meta.url));
  const program = `
    import { Grammars } from ${url('grammar/grammars')};
    import { readTokenizer } from ${url('tokenizer/tokenizer')};
    const grammars = new Grammars(await readTokenizer(${JSON.stringify(modelFolder('llama'))}), 64);
    console.log((await (await grammars.compile('{}', [])).matcher().next()).length);`;
  const { stdout } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', program], {
    timeout: 60_000,
  });
  assert.equal(stdout, '2\n');
});
