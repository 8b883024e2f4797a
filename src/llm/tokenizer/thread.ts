// One of a tokenizer's threads. It answers each job in turn.

import { type MessagePort, parentPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import { InputError, printable } from '../../io/errors.js';
import { ChatFormat } from './chat.js';
import { Encoder } from './encoder.js';
import { type Description, type Recipe, readDescription } from './read.js';

/**
 * A thread that starts with no recipe is first told to read a folder. A chat is the JSON of a template's variables,
 * and `encodeEach` takes the JSON of a list of texts.
 */
export interface Job {
  readonly kind: keyof Results;
  readonly input: string;
}

export interface Results {
  read: Description;
  readLowerCase: Description;
  render: string;
  encode: Int32Array;
  encodeEach: Int32Array[];
}

/** A thread's reply. Structured cloning keeps only built-in error classes, so `ofInput` marks an `InputError`. */
export type Answer = { readonly result: Results[keyof Results] } | { readonly error: Error; readonly ofInput: boolean };

const port = parentPort as MessagePort;
let recipe: Recipe = workerData;
let encoder: Encoder | undefined;
let format: ChatFormat | undefined;

async function work({ kind, input }: Job): Promise<Results[keyof Results]> {
  if (kind === 'read' || kind === 'readLowerCase') {
    const [description, made] = await readDescription(input, kind === 'readLowerCase');
    [recipe, encoder] = [description.recipe, made];
    return description;
  }
  if (kind === 'render') {
    format ??= new ChatFormat(recipe.chat);
    return format.render(input);
  }
  encoder ??= await Encoder.from(recipe.definition);
  try {
    const ready = encoder;
    return kind === 'encode' ? ready.encode(input) : JSON.parse(input).map((text: string) => ready.encode(text));
  } catch (cause) {
    throw new InputError(`The tokenizer cannot encode this text: ${printable(messageOf(cause))}.`, { cause });
  }
}

port.on('message', (job: Job) =>
  work(job).then(
    (result) => port.postMessage({ result } satisfies Answer),
    (error: Error) => port.postMessage({ error, ofInput: error instanceof InputError } satisfies Answer),
  ),
);
