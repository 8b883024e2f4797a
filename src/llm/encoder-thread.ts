// The thread that an encoder runs on. It answers each job in turn.

import { type MessagePort, parentPort } from 'node:worker_threads';
import { InputError } from '../io/errors.js';
import { type Encoder, readEncoder } from './encoder.js';
import type { TokenTexts } from './token-texts.js';

/** The first job is to read. A chat is the JSON of its messages. */
export interface Job {
  readonly kind: keyof Results;
  readonly input: string;
}

export interface Results {
  read: TokenTexts;
  text: Int32Array;
  chat: Int32Array;
}

/** Cloning keeps the class of built-in errors only. */
export type Answer = { readonly result: Results[keyof Results] } | { readonly error: Error; readonly ofInput: boolean };

const port = parentPort as MessagePort;
const answer = (message: Answer, transfers: ArrayBuffer[] = []): void => port.postMessage(message, transfers);
let encoder: Encoder;

port.on('message', async ({ kind, input }: Job) => {
  try {
    if (kind === 'read') {
      encoder = await readEncoder(input);
      const { texts } = encoder;
      answer({ result: texts }, [texts.units, texts.starts.buffer]);
    } else {
      const tokens = kind === 'text' ? encoder.encode(input) : encoder.encodeChat(JSON.parse(input));
      answer({ result: tokens }, [tokens.buffer]);
    }
  } catch (error) {
    answer({ error: error as Error, ofInput: error instanceof InputError });
  }
});
