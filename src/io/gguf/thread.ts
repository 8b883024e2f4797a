// Parses the headers of GGUF files, and answers once, without their long lists.

import { parentPort, workerData } from 'node:worker_threads';
import { messageOf } from '../../base/errors.js';
import type { Answer, GgufHeader } from './header.js';
import { parseGguf } from './parse.js';

const LONGEST_LIST = 4096;

async function answer(paths: readonly string[]): Promise<Answer> {
  const headers: GgufHeader[] = [];
  try {
    for (const path of paths) {
      const header = await parseGguf(path);
      const short = Object.entries(header.metadata).filter(
        ([, one]) => !Array.isArray(one) || one.length <= LONGEST_LIST,
      );
      headers.push({ ...header, metadata: Object.fromEntries(short) });
    }
    return { headers };
  } catch (error) {
    return { refusal: messageOf(error) };
  }
}

parentPort?.postMessage(await answer(workerData));
