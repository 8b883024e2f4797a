// A Hugging Face Hub on localhost with one model, whose downloads can be made to fail.

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { RETRY } from '../../dist/io/hub/http.js';
import { folderOf } from '../io/scratch.js';

export const MODEL = 'owner/tiny';

const digest = (algorithm, ...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest('hex');

/** Git's name for the file, and for weights the name that Git LFS gives them. */
export function entryOf(path, content) {
  const size = Buffer.byteLength(content);
  const lfs = path.endsWith('.safetensors') ? { oid: digest('sha256', content), size } : undefined;
  return { type: 'file', path, size, oid: digest('sha1', `blob ${size}\0`, content), lfs };
}

function listing(hub, folder) {
  const prefix = folder && `${folder}/`;
  const inside = Object.keys(hub.files).filter((name) => name.startsWith(prefix));
  const paths = new Set(inside.map((name) => prefix + name.slice(prefix.length).split('/')[0]));
  return [...paths].map((path) =>
    path in hub.files ? { ...entryOf(path, hub.files[path]), xetHash: hub.xetHash } : { type: 'directory', path },
  );
}

/** A server on localhost that lasts as long as the test. */
export async function serve(t, handler) {
  const server = createServer(handler);
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const close = () => server.close().closeAllConnections();
  t.after(close);
  return { server, close, url: `http://127.0.0.1:${server.address().port}` };
}

/**
 * Points the environment at a new hub and an empty cache. `hub.before(request, response)` sees each request first, and
 * returns something truthy if it has answered. `hub.send(response, bytes, name)` ends each download, `hub.starts` has where
 * each began, and `hub.token` is what downloads must show.
 */
export async function mockHub(t, files) {
  const hub = {
    files,
    commit: 'a'.repeat(40),
    downloads: [],
    starts: [],
    requests: 0,
    send: (response, bytes) => response.end(bytes),
  };
  const { url, close } = await serve(t, (request, response) => {
    hub.requests++;
    if (hub.silent || hub.before?.(request, response)) return;
    const path = decodeURIComponent(new URL(request.url, url).pathname);
    const [, model, action, revision, name] =
      /^\/(?:api\/)?(?:models\/|datasets\/)?([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(path) ?? [];
    const refuse = (status, code) => response.writeHead(status, { 'x-error-code': code }).end();
    if (model !== MODEL) return refuse(401, 'RepoNotFound');
    if (revision !== 'main' && revision !== hub.commit) return refuse(404, 'RevisionNotFound');
    if (action === 'revision') return response.end(JSON.stringify({ id: MODEL, sha: hub.commit }));
    if (action === 'tree') return response.end(JSON.stringify(listing(hub, name)));
    if (hub.token && request.headers.authorization !== `Bearer ${hub.token}`) return refuse(401, 'GatedRepo');
    const from = hub.ignoresRanges ? 0 : Number(/^bytes=(\d+)/.exec(request.headers.range ?? '')?.[1] ?? 0);
    const bytes = Buffer.from(hub.files[name]).subarray(from);
    hub.downloads.push(name);
    hub.starts.push(from);
    hub.send(response.writeHead(from > 0 ? 206 : 200, { 'content-length': bytes.length }), bytes, name);
  });
  const { env } = process;
  for (const name of Object.keys(env)) if (/^(HF_|HUGGING|TRANSFORMERS_)|_proxy$/i.test(name)) delete env[name];
  Object.assign(env, { HF_ENDPOINT: url, HF_HOME: folderOf() });
  RETRY.firstMs = 2;
  return Object.assign(hub, { url, close });
}
