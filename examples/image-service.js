// An HTTP service that blurs greyscale images, on a stream per request. It outlives faults and clients that hang up.
//
//   node examples/image-service.js --port 8080    serves POST /blur?width=W&height=H, with a byte for each pixel
//   node examples/image-service.js                sends itself good and bad requests, and exits

import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer, request as httpRequest } from 'node:http';
import { parseArgs } from 'node:util';
import { DeviceFault, DeviceLost, kernel, OutOfMemory, open } from 'freshet';

const HOST = '127.0.0.1';
const MOST_PIXELS = 1 << 22;
const LONGEST_SIDE = 16_384;

const blur = kernel(
  { width: 'i32', height: 'i32', image: 'u8[]', blurred: 'u8[]' },
  ({ width, height, image, blurred }, t) => {
    let sum = 0;
    for (let dy = -1; dy <= 1; dy++) {
      for (let dx = -1; dx <= 1; dx++) {
        const row = Math.min(Math.max(t.global.y + dy, 0), height - 1);
        sum += image[row * width + Math.min(Math.max(t.global.x + dx, 0), width - 1)];
      }
    }
    blurred[t.global.y * width + t.global.x] = Math.floor((sum + 4) / 9);
  },
  { name: 'blur' },
);

const { port } = parseArgs({ options: { port: { type: 'string' } } }).values;
const gpu = await open(undefined, { watchdogMs: 10_000, memoryLimitBytes: 1 << 30 });
// A client that has hung up reads nothing, so its fault is seen here.
gpu.onFault((fault) => {
  console.error(fault.message);
  if (fault.name === 'DeviceLost') process.exit(1);
});
await gpu.prepare(blur);

async function handle(request, response) {
  const refuse = (status, text) => void response.writeHead(status, { connection: 'close' }).end(`${text}\n`);
  const [path, query] = request.url.split('?');
  if (request.method !== 'POST' || path !== '/blur') return refuse(404, 'POST pixels to /blur?width=W&height=H.');
  const [width, height] = ['width', 'height'].map((name) => Number(new URLSearchParams(query).get(name)));
  if (![width, height].every((side) => Number.isInteger(side) && side >= 1 && side <= LONGEST_SIDE)) {
    return refuse(400, `Give width and height, each from 1 to ${LONGEST_SIDE}.`);
  }
  // Node reads no more of a body than its declared length.
  const length = request.headers['content-length'];
  if (length === undefined) return refuse(411, 'Give a Content-Length.');
  if (Math.max(Number(length), width * height) > MOST_PIXELS) return refuse(413, `Send at most ${MOST_PIXELS} pixels.`);

  const client = new AbortController();
  response.on('close', () => client.abort());
  let stream;
  try {
    const chunks = [];
    for await (const chunk of request) chunks.push(chunk);
    // A body that is too short is left to the kernel's own checks, to show a fault that costs one request.
    stream = gpu.stream();
    const image = stream.upload(Buffer.concat(chunks));
    const blurred = stream.empty('u8', width * height);
    stream.launch(blur, { threads: [width, height] }, { width, height, image, blurred });
    const pixels = await stream.download(blurred, { signal: client.signal });
    response.writeHead(200, { 'content-type': 'application/octet-stream' }).end(pixels);
  } catch (error) {
    if (error instanceof DeviceLost) throw error;
    if (client.signal.aborted || request.readableAborted) return;
    if (error instanceof OutOfMemory) return refuse(503, 'The device is full. Try again.');
    if (error instanceof DeviceFault && error.argument === 'image') {
      return refuse(422, `Pixel ${error.index} is missing: the body has only ${error.bound}.`);
    }
    console.error(error);
    refuse(500, 'The image could not be blurred.');
  } finally {
    stream?.free();
  }
}

const server = createServer({ requestTimeout: 30_000 }, handle);
server.maxConnections = 64;
await once(server.listen(Number(port ?? 0), HOST), 'listening');
const origin = `http://${HOST}:${server.address().port}`;

function begin(width, height, length) {
  const options = { method: 'POST', agent: false, headers: { 'content-length': length } };
  return httpRequest(`${origin}/blur?width=${width}&height=${height}`, options);
}

async function post(width, height, pixels) {
  const [response] = await once(begin(width, height, pixels.length).end(Uint8Array.from(pixels)), 'response');
  return { status: response.statusCode, pixels: [...Buffer.concat(await response.toArray())] };
}

/** Sends `sent` bytes of a megapixel, and leaves. */
async function hangUp(sent) {
  const request = begin(1024, 1024, 1 << 20);
  const failed = once(request, 'error');
  request.write(new Uint8Array(sent), () => request.destroy(new Error('The client left.')));
  await failed;
}

if (port === undefined) {
  const good = async () => assert.deepEqual(await post(3, 1, [0, 90, 30]), { status: 200, pixels: [30, 40, 50] });
  const bad = async (status, ...request) => assert.equal((await post(...request)).status, status);
  await Promise.all([good(), bad(422, 3, 3, [1, 2]), hangUp(100), hangUp(1 << 20), good()]);
  await Promise.all([bad(413, 4096, 4096, []), bad(400, -1, 1, []), good()]);
  await once(server.close(), 'close');
  await gpu.close();
  console.log('Good requests were served beside a fault, two refusals and two clients that hung up.');
} else {
  console.log(`Listening on ${origin}`);
}
