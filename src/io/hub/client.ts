// Talks to the Hugging Face Hub about one repository, and rewords what goes wrong.

import { setMaxListeners } from 'node:events';
import { messageOf } from '../../base/errors.js';
import { printable, quote } from '../errors.js';
import { isCommit, type RemoteFile, type Repository } from './cache.js';
import { backOff, request, StatusError } from './http.js';
import { proxyFor } from './proxy.js';
import { endpoint, HubError, isSet, type Timeout, type Token } from './settings.js';

/** A folder's files by their paths in the repository. A folder in it has no value. */
export type Listing = ReadonlyMap<string, RemoteFile | undefined>;

/** A host that cannot be reached at all is seldom there a moment later. */
const CONNECT_ATTEMPTS = 3;

type Fetch = typeof fetch;

const library = () => import('@huggingface/hub');
const encodePath = (path: string): string => path.split('/').map(encodeURIComponent).join('/');

function rootCause(error: unknown): unknown {
  return error instanceof Error && error.cause && !(error instanceof HubError) ? rootCause(error.cause) : error;
}

export class HubClient {
  readonly #repo: Repository;
  readonly #token: Token | undefined;
  readonly #signal: AbortSignal | undefined;
  readonly #hubUrl = endpoint();
  /** Xet is faster, but its hosts are ones that firewalls often block. After one failure, plain HTTP takes over. */
  useXet = !isSet('HF_HUB_DISABLE_XET');

  constructor(repo: Repository, token: Token | undefined, signal: AbortSignal | undefined) {
    this.#repo = repo;
    this.#token = token;
    this.#signal = signal;
    if (!/^https?:\/\/[^/@]+(\/|$)/i.test(this.#hubUrl) || !URL.canParse(this.#hubUrl)) {
      throw new HubError('HF_ENDPOINT is not an address such as https://host, with no password. Correct or unset it.');
    }
    proxyFor(new URL(this.#hubUrl));
  }

  /** With `once`, a failure is not retried, since the caller has a cached copy. */
  commitOf(revision: string, once: boolean): Promise<string> {
    return this.#ask(revision, once, async (fetch) => {
      const { datasetInfo, modelInfo } = await library();
      const question = {
        hubUrl: this.#hubUrl,
        fetch,
        name: this.#repo.name,
        revision,
        additionalFields: ['sha' as const],
      };
      const { sha } = await (this.#repo.type === 'model' ? modelInfo(question) : datasetInfo(question));
      if (!isCommit(sha)) throw new Error('its answer names no commit');
      return sha;
    });
  }

  list(commit: string, folder: string, once: boolean): Promise<Listing> {
    return this.#ask(commit, once, async (fetch) => {
      const { listFiles } = await library();
      const question = { hubUrl: this.#hubUrl, fetch, repo: this.#repo, revision: commit, path: folder };
      const files = new Map<string, RemoteFile | undefined>();
      for await (const { type, path, size, oid, lfs, xetHash } of listFiles(question)) {
        const file = { name: path, bytes: lfs?.size ?? size, hash: lfs?.oid ?? oid ?? '', xet: !!xetHash };
        files.set(path, type === 'file' ? file : undefined);
      }
      return files;
    });
  }

  /** The file's bytes from `start` on. A connection that breaks or stalls is taken up where it stopped. */
  async *read(commit: string, file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    for (let done = start, failures = 0; done < file.bytes; ) {
      const xet = file.xet && this.useXet;
      const { fetch, close } = this.#connect('HF_HUB_DOWNLOAD_TIMEOUT', !xet);
      try {
        for await (const chunk of xet
          ? this.#byXet(fetch, commit, file, done)
          : this.#byHttp(fetch, commit, file, done)) {
          done += chunk.length;
          failures = 0;
          yield chunk;
          this.#signal?.throwIfAborted();
          if (done > file.bytes) return;
        }
        if (done < file.bytes) throw new Error(`${file.name} ended after ${done} of ${file.bytes} bytes`);
      } catch (error) {
        if (xet) this.useXet = false;
        else await this.#backOff(error, ++failures, commit);
      } finally {
        close();
      }
    }
  }

  /** The Hub lists a gated repository's files for anyone, but hides their hashes. */
  checkReadable(file: RemoteFile): void {
    if (/^([0-9a-f]{40}|[0-9a-f]{64})$/.test(file.hash)) return;
    throw new HubError(
      `${this.#repo.name} is gated. Ask for access on its page, and set HF_TOKEN to a token that has it.`,
    );
  }

  async *#byXet(fetch: Fetch, commit: string, file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    const { downloadFile } = await library();
    const blob = await downloadFile({
      hubUrl: this.#hubUrl,
      fetch,
      repo: this.#repo,
      path: file.name,
      revision: commit,
    });
    // A mirror may list Xet's hashes and still serve plain files, which the library would not resume safely.
    if (blob === null || !('refreshUrl' in blob)) throw new Error('it does not serve this file by Xet');
    yield* blob.slice(start).stream();
  }

  async *#byHttp(fetch: Fetch, commit: string, file: RemoteFile, start: number): AsyncGenerator<Uint8Array> {
    const { type, name } = this.#repo;
    const url = `${this.#hubUrl}/${type === 'model' ? '' : `${type}s/`}${name}/resolve/${commit}/${encodePath(file.name)}`;
    const range: Record<string, string> = start > 0 ? { range: `bytes=${start}-` } : {};
    // A server may refuse the range, or ignore it and send the whole file.
    const { status, headers, body } = await fetch(url, { headers: range }).catch((error: unknown) => {
      if (error instanceof StatusError && error.status === 416) return fetch(url);
      throw error;
    });
    let at = status === 206 ? Number(/^bytes (\d+)-/.exec(headers.get('content-range') ?? '')?.[1] ?? start) : 0;
    if (at > start) throw new Error(`it sent ${file.name} from byte ${at} instead of ${start}`);
    for await (const chunk of body ?? []) {
      if (at + chunk.length > start) yield chunk.subarray(Math.max(0, start - at));
      at += chunk.length;
    }
  }

  async #ask<T>(revision: string, once: boolean, question: (fetch: Fetch) => Promise<T>): Promise<T> {
    for (let failures = 1; ; failures++) {
      const { fetch, close } = this.#connect('HF_HUB_ETAG_TIMEOUT', true);
      try {
        return await question(fetch);
      } catch (error) {
        const last = once || (failures >= CONNECT_ATTEMPTS && !(error instanceof StatusError));
        await this.#backOff(error, last ? Infinity : failures, revision);
      } finally {
        close();
      }
    }
  }

  /**
   * A `fetch` for one attempt. With `strict` it throws for an error status. Xet turns that off, because it handles some
   * statuses itself.
   */
  #connect(timeout: Timeout, strict: boolean): { fetch: Fetch; close: () => void } {
    const attempt = new AbortController();
    const abort = (): void => attempt.abort(this.#signal?.reason);
    setMaxListeners(0, attempt.signal);
    this.#signal?.throwIfAborted();
    this.#signal?.addEventListener('abort', abort);
    const fetch: Fetch = async (url, init) => {
      const headers = new Headers(init?.headers);
      // The library takes only tokens that start with "hf_". fetch drops this header at a redirect to another host.
      if (
        this.#token &&
        !headers.has('authorization') &&
        new URL(String(url)).origin === new URL(this.#hubUrl).origin
      ) {
        headers.set('authorization', `Bearer ${this.#token.value}`);
      }
      const response = await request(String(url), { ...init, headers: [...headers], signal: attempt.signal }, timeout);
      if (strict && !response.ok) throw new StatusError(response);
      return response;
    };
    const close = (): void => {
      this.#signal?.removeEventListener('abort', abort);
      attempt.abort();
    };
    return { fetch, close };
  }

  #backOff(error: unknown, failures: number, revision: string): Promise<void> {
    return backOff(error, failures, this.#signal).catch((cause: unknown) => {
      throw this.#signal?.aborted
        ? this.#signal.reason
        : new HubError(this.#explain(rootCause(cause), revision), { cause });
    });
  }

  #explain(cause: unknown, revision: string): string {
    const { type, name } = this.#repo;
    const host = printable(this.#hubUrl);
    const { status, code } = cause instanceof StatusError ? cause : { status: 0, code: null };
    if (cause instanceof HubError) return cause.message;
    if (code === 'RevisionNotFound')
      return `${name} has no revision ${quote(revision)}. Name a branch, a tag or a commit.`;
    if (status === 401 && this.#token) {
      return (
        `${host} answered 401 (unauthorised) for ${name}: it does not accept the token in ${this.#token.source}. ` +
        'Set HF_TOKEN to one that is valid and has access, and check the name.'
      );
    }
    if (status === 401 || status === 403 || status === 404) {
      return (
        `${host} answered ${status} (${{ 401: 'unauthorised', 403: 'forbidden', 404: 'not found' }[status]}): ` +
        `it has no ${type} named ${quote(name)} that is open to you. Check the name, or the path if you meant a folder. ` +
        `For a gated or private ${type}, ask for access on its page and set HF_TOKEN.`
      );
    }
    const proxy = proxyFor(new URL(this.#hubUrl));
    const reason = messageOf(cause) || (cause as NodeJS.ErrnoException).code || 'the connection failed';
    return (
      `Cannot download ${name} from ${host}${proxy ? ` through the proxy ${proxy.host}` : ''}: ${printable(reason)}. ` +
      'Check the network and try again. What has arrived is kept.'
    );
  }
}
