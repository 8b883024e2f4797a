// Talks to the Hugging Face Hub about one model, and rewords what goes wrong.

import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { downloadFile, listFiles, modelInfo } from '@huggingface/hub';
import { messageOf } from '../base/errors.js';
import { InputError, printable, quote } from '../io/errors.js';
import { hubHome, isCommit, pathFrom, type RemoteFile } from './hub-cache.js';

/** The Hub was out of reach, or refused. A cached copy may serve instead. */
export class HubError extends InputError {}

export interface Listing {
  readonly commit: string;
  readonly files: ReadonlyMap<string, RemoteFile>;
}

/** Connections in a row that may bring nothing, before a download fails. */
const ATTEMPTS = 3;

export function isSet(variable: string): boolean {
  return /^(1|on|yes|true)$/i.test(process.env[variable] ?? '');
}

async function findToken(): Promise<string | undefined> {
  if (isSet('HF_HUB_DISABLE_IMPLICIT_TOKEN')) return undefined;
  const path = pathFrom('HF_TOKEN_PATH') ?? join(hubHome(), 'token');
  const fromVariable = process.env.HF_TOKEN || process.env.HUGGING_FACE_HUB_TOKEN;
  const token = (fromVariable || (await readFile(path, 'utf8').catch(() => ''))).trim();
  // Checked here, since fetch would quote a malformed header in its error.
  if (token === '' || /^hf_[\x21-\x7e]+$/.test(token)) return token || undefined;
  throw new HubError(
    `The token in ${fromVariable ? 'HF_TOKEN' : printable(path)} is not one word that starts with "hf_". Correct or remove it.`,
  );
}

export class HubClient {
  readonly #model: string;
  readonly #signal: AbortSignal | undefined;
  readonly #hubUrl = (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '');
  /** Kept here, since a failed download reports only a message. */
  #refusal: Response | undefined;

  constructor(model: string, signal: AbortSignal | undefined) {
    this.#model = model;
    this.#signal = signal;
  }

  async list(revision: string, timeoutMs: number | undefined): Promise<Listing> {
    const timeout = new AbortController();
    const request = await this.#request(timeout.signal);
    const timer = timeoutMs === undefined ? undefined : setTimeout(() => timeout.abort(), timeoutMs);
    try {
      const { sha: commit } = await modelInfo({ ...request, name: this.#model, revision, additionalFields: ['sha'] });
      if (!isCommit(commit)) throw new Error('its answer names no commit');
      const files = new Map<string, RemoteFile>();
      for await (const { type, path, size, oid, lfs, xetHash } of listFiles({ ...request, revision: commit })) {
        if (type !== 'file') continue;
        files.set(path, { name: path, bytes: lfs?.size ?? size, hash: lfs?.oid ?? oid ?? '', xet: !!xetHash });
      }
      return { commit, files };
    } catch (error) {
      throw this.#explain(error, revision);
    } finally {
      clearTimeout(timer);
    }
  }

  /** The file's bytes. A connection that breaks is taken up where it stopped. */
  async *read(commit: string, file: RemoteFile): AsyncGenerator<Uint8Array> {
    const stop = new AbortController();
    const request = await this.#request(stop.signal);
    // The listing has all that a plain download needs, and some mirrors lack the headers that the library asks for.
    const url = `${this.#hubUrl}/${this.#model}/resolve/${commit}/${encodeURIComponent(file.name)}`;
    const xet = file.xet && !isSet('HF_HUB_DISABLE_XET');
    const downloadInfo = xet ? undefined : { url, size: file.bytes, etag: file.hash };
    try {
      for (let done = 0, failures = 0; done < file.bytes; ) {
        try {
          const blob = await downloadFile({ ...request, path: file.name, revision: commit, downloadInfo });
          if (blob === null) throw new Error('it lists a file that it does not have');
          for await (const chunk of (done > 0 ? blob.slice(done) : blob).stream()) {
            done += chunk.length;
            failures = 0;
            yield chunk;
            this.#signal?.throwIfAborted();
            if (done > file.bytes) return;
          }
          if (done < file.bytes) throw new Error(`${file.name} ended after ${done} of ${file.bytes} bytes`);
        } catch (error) {
          const refused = this.#refusal !== undefined && this.#refusal.status < 500;
          if (refused || this.#signal?.aborted || ++failures === ATTEMPTS) throw this.#explain(error, commit);
        }
      }
    } finally {
      stop.abort();
    }
  }

  /** The Hub lists a gated model's files for anyone, but hides their hashes. */
  checkReadable(file: RemoteFile): void {
    if (!/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(file.hash)) throw this.#closed();
  }

  async #request(own: AbortSignal) {
    const signal = this.#signal ? AbortSignal.any([own, this.#signal]) : own;
    const watched: typeof fetch = async (input, init) => {
      this.#refusal = undefined;
      const response = await fetch(input, {
        ...init,
        signal: init?.signal ? AbortSignal.any([init.signal, signal]) : signal,
      });
      if (!response.ok) this.#refusal = response;
      return response;
    };
    const repo = { type: 'model', name: this.#model } as const;
    return { repo, hubUrl: this.#hubUrl, accessToken: await findToken(), fetch: watched };
  }

  #closed(cause?: unknown): HubError {
    return new HubError(
      `There is no folder ${quote(this.#model)}, and ${this.#host} has no model of that name that is open to you. ` +
        'Check the name. For a gated or private model, ask for access on its page and set HF_TOKEN.',
      { cause },
    );
  }

  /** Without any password that the address has in it. */
  get #host(): string {
    return printable(this.#hubUrl.replace(/\/\/[^/]*@/, '//'));
  }

  #explain(cause: unknown, revision: string): unknown {
    if (this.#signal?.aborted) return this.#signal.reason;
    const status = this.#refusal?.status;
    if (this.#refusal?.headers.get('x-error-code') === 'RevisionNotFound') {
      return new HubError(`${this.#model} has no revision ${quote(revision)}. Name a branch, a tag or a commit.`, {
        cause,
      });
    }
    if (status === 401 || status === 403 || status === 404) return this.#closed(cause);
    const detail = messageOf(cause instanceof Error && cause.cause ? cause.cause : cause) || messageOf(cause);
    const reason = status ? `it answered with status ${status}` : detail.replaceAll(this.#hubUrl, this.#host);
    return new HubError(
      `Cannot download ${this.#model} from ${this.#host}: ${printable(reason)}. ` +
        'Check the network and try again, or name a folder that holds the model.',
      { cause },
    );
  }
}
