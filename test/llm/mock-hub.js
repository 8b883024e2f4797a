// A Hugging Face Hub on localhost with one model, whose downloads can be made to fail.

import { createHash } from 'node:crypto';
import { once } from 'node:events';
import { createServer } from 'node:http';

export const MODEL = 'owner/tiny';

const digest = (algorithm, ...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest('hex');

/** Git's name for the file, and for weights the name that Git LFS gives them. */
export function entryOf(path, content) {
  const size = Buffer.byteLength(content);
  const lfs = path.endsWith('.safetensors') ? { oid: digest('sha256', content), size } : undefined;
  return { type: 'file', path, size, oid: digest('sha1', `blob ${size}\0`, content), lfs };
}

/** `hub.send(response, bytes, name)` ends each download, and `hub.token` is what downloads must show. */
export async function mockHub(files) {
  const hub = {
    files,
    commit: 'a'.repeat(40),
    downloads: [],
    requests: 0,
    send: (response, bytes) => response.end(bytes),
  };
  const server = createServer((request, response) => {
    hub.requests++;
    if (hub.silent) return;
    const { pathname } = new URL(request.url, hub.url);
    const [, model, action, revision, name] =
      /^\/(?:api\/models\/)?([^/]+\/[^/]+)\/(revision|tree|resolve)\/([^/]+)\/?(.*)$/.exec(pathname) ?? [];
    const refuse = (status, code) => response.writeHead(status, { 'x-error-code': code }).end();
    if (model !== MODEL) return refuse(401, 'RepoNotFound');
    if (revision !== 'main' && revision !== hub.commit) return refuse(404, 'RevisionNotFound');
    if (action === 'revision') return response.end(JSON.stringify({ id: MODEL, sha: hub.commit }));
    if (action === 'tree')
      return response.end(JSON.stringify(Object.entries(hub.files).map((file) => entryOf(...file))));
    if (hub.token && request.headers.authorization !== `Bearer ${hub.token}`) return refuse(401, 'GatedRepo');
    const from = Number(/^bytes=(\d+)/.exec(request.headers.range ?? '')?.[1] ?? 0);
    const bytes = Buffer.from(hub.files[name]).subarray(from);
    hub.downloads.push(name);
    hub.send(response.writeHead(from > 0 ? 206 : 200, { 'content-length': bytes.length }), bytes, name);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  hub.url = `http://127.0.0.1:${server.address().port}`;
  hub.close = () => server.close().closeAllConnections();
  return hub;
}
