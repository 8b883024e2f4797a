// One file of a repository on the Hugging Face Hub.

import { join } from 'node:path';
import { describe } from '../../base/errors.js';
import { InputError, quote } from '../errors.js';
import { checkHubOptions, type HubOptions } from './options.js';
import { isName, snapshotFolder } from './snapshot.js';

export interface DownloadOptions extends HubOptions {
  /** By default 'model'. */
  readonly type?: 'model' | 'dataset';
}

/** Resolves to the file's path in the cache, which Python shares, so treat the file as read-only. */
export async function downloadFile(repository: string, file: string, options: DownloadOptions = {}): Promise<string> {
  checkHubOptions('Downloading', options, ['type']);
  const { type = 'model', onProgress } = options;
  if (type !== 'model' && type !== 'dataset')
    throw new RangeError(`type is "model" or "dataset", not ${describe(type)}.`);
  if (typeof repository !== 'string' || typeof file !== 'string') {
    throw new TypeError(
      `downloadFile takes a repository's name and a path in it, not ${describe(repository)} and ${describe(file)}.`,
    );
  }
  if (!isName(repository))
    throw new InputError(`${quote(repository)} is not a repository's name, such as "owner/model".`);
  if (file.split('/').some((part) => /^\.{0,2}$|[\\\p{Cc}]/u.test(part))) {
    throw new InputError(`${quote(file)} is not a path in a repository, such as "onnx/model.onnx".`);
  }
  const folder = await snapshotFolder({ type, name: repository }, options, {
    what: quote(file),
    required: async () => [file],
    optional: [],
    async download(snapshot) {
      if (!(await snapshot.find(file)))
        throw new InputError(`${repository} has no file ${quote(file)}. Check the path and the revision.`);
      await snapshot.fetch([file], onProgress);
    },
  });
  return join(folder, file);
}
