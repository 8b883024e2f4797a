// `freshet generate`, on a tiny model whose greedy tokens transformers has given.

import assert from 'node:assert/strict';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { test } from 'node:test';
import { fileURLToPath } from 'node:url';
import { alteredModel, configWith, filesOf, jsonOf, modelFolder } from '../llm/models.js';
import { freshet } from './freshet.js';

const LLAMA = modelFolder('llama');
const [plain, , chat] = jsonOf('llama', 'reference.json').completions;
const generate = (...args) => freshet(['generate', LLAMA, '--dtype', 'f32', '--max-tokens', '32', ...args]);

test('the new text goes to stdout, and the timings to stderr', () => {
  const { status, stdout, stderr } = generate(plain.prompt);
  assert.equal(status, 0, stderr);
  assert.equal(stdout, `${plain.text}\n`);
  assert.match(stderr, /32 tokens, [\d,]+ ms to the first, [\d.]+ tokens\/s\.\n$/);
});

test('--chat uses the template, and --json has the new part only', () => {
  const result = JSON.parse(generate(chat.prompt.messages[0].content, '--chat', '--json').stdout);
  assert.deepEqual(
    [result.text, result.tokens, result.promptTokens],
    [chat.text, chat.tokens, chat.promptTokens.length],
  );
  assert.ok(result.firstTokenSeconds > 0 && result.tokensPerSecond > 0);
});

test('--draft gives the same text, and reports what was accepted', () => {
  const { stdout, stderr } = generate(plain.prompt, '--draft', LLAMA, '--json');
  const { text, draftedTokens, acceptedTokens } = JSON.parse(stdout);
  assert.deepEqual([text, acceptedTokens], [plain.text, draftedTokens]);
  assert.match(stderr, /[1-9]\d* drafted tokens accepted/);
});

test('the seed that is reported repeats a sample, and another does not', () => {
  const sample = (...args) =>
    JSON.parse(generate('Once', '--temperature', '2', '--top-k', '200', '--top-p', '0.99', '--json', ...args).stdout);
  const { seed, tokens } = sample();
  assert.deepEqual(sample('--seed', String(seed)).tokens, tokens);
  assert.notDeepEqual(sample('--seed', String((seed + 1) % 2 ** 32)).tokens, tokens);
});

test('bad input has status 2 and a message with no stack', () => {
  const truncated = { 'model.safetensors': filesOf('llama')['model.safetensors'].subarray(0, 9000) };
  for (const [args, message] of [
    [[LLAMA], /PROMPT is missing/],
    [[LLAMA, 'x', '--temperature=-1'], /--temperature takes/],
    [[LLAMA, 'x', '--temperature', '1e9'], /--temperature takes/],
    [[LLAMA, 'x', '--top-p', '0'], /--top-p takes/],
    [[LLAMA, 'x', '--repetition-penalty', '0'], /--repetition-penalty takes/],
    [[LLAMA, 'x', '--dtype', 'int4'], /--dtype takes/],
    [[LLAMA, '~'.repeat(1024)], /context/],
    [['./absent', 'x'], /no folder/],
    [[modelFolder('gpt2'), 'x'], /tokenizer/],
    [[alteredModel('llama', truncated), 'x'], /not a valid safetensors file/],
    [[alteredModel('llama', { 'chat_template.jinja': undefined }), 'x', '--chat'], /no chat template/],
  ]) {
    const { status, stdout, stderr } = freshet(['generate', ...args, '--json']);
    assert.equal(status, 2, stderr);
    assert.match(JSON.parse(stdout).error, message);
    assert.doesNotMatch(stderr, /^\s+at /m);
  }
});

/** Starts a generation of many seconds, and does `act` to its process at the first text. */
async function disturbed(act) {
  const endless = configWith('llama', { max_position_embeddings: 65_536, eos_token_id: null });
  const folder = alteredModel('llama', { ...endless, 'generation_config.json': undefined });
  const main = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));
  const child = spawn(process.execPath, [
    ...process.execArgv,
    main,
    'generate',
    folder,
    'Once',
    '--max-tokens',
    '60000',
  ]);
  let stderr = '';
  child.stderr.on('data', (chunk) => {
    stderr += chunk;
  });
  child.stdout.once('data', () => act(child));
  const [status] = await once(child, 'close');
  assert.doesNotMatch(stderr, /^\s+at |60,000 tokens/m);
  assert.match(stderr, /ms to the first/);
  return status;
}

test('Ctrl-C ends it with status 130', async () => {
  assert.equal(await disturbed((child) => child.kill('SIGINT')), 130);
});

test('a reader that leaves ends it with status 0', async () => {
  assert.equal(await disturbed((child) => child.stdout.destroy()), 0);
});
