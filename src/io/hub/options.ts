// The options of every function that may download from the Hub.

import { describe } from '../../base/errors.js';

export interface Progress {
  readonly stage: 'download' | 'load';
  /** The file under way, by its path in the repository or the model's folder. */
  readonly file: string;
  /** Of all the files of this stage. */
  readonly doneBytes: number;
  readonly totalBytes: number;
}

export interface HubOptions {
  /** The branch, tag or commit of a repository on the Hub: by default 'main'. */
  readonly revision?: string;
  readonly signal?: AbortSignal;
  readonly onProgress?: (progress: Progress) => void;
}

/** `own` names the further options that `action` has. */
export function checkHubOptions(action: string, options: HubOptions, own: readonly string[] = []): void {
  if (typeof options !== 'object' || options === null)
    throw new TypeError(`The options must be an object, not ${describe(options)}.`);
  const names = [...own, 'revision', 'signal', 'onProgress'];
  const unknown = Object.keys(options).find((key) => !names.includes(key));
  if (unknown) throw new TypeError(`${action} has no option ${describe(unknown)}. It has ${names.join(', ')}.`);
  const { revision, signal, onProgress } = options;
  if (revision !== undefined && typeof revision !== 'string') {
    throw new TypeError(`revision is a string, not ${describe(revision)}.`);
  }
  if (signal !== undefined && !(signal instanceof AbortSignal)) {
    throw new TypeError(`signal is an AbortSignal, not ${describe(signal)}.`);
  }
  if (onProgress !== undefined && typeof onProgress !== 'function') {
    throw new TypeError(`onProgress is a function, not ${describe(onProgress)}.`);
  }
}
