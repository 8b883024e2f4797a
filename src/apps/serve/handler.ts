// The server's routes, as a request listener.

import cors from 'cors';
import express, { type ErrorRequestHandler, type RequestHandler } from 'express';
import { describe } from '../../base/errors.js';
import { checkOptions } from '../../base/options.js';
import { DeviceLost } from '../../index.js';
import { quote } from '../../io/errors.js';
import type { Model } from '../../llm/index.js';
import type { Endpoint } from './api/call.js';
import { chat } from './api/chat.js';
import { complete } from './api/completions.js';
import { embed, rerank } from './api/encoders.js';
import { Fields } from './api/fields.js';
import { ApiError, serverError } from './errors.js';
import { Admission, type Ticket } from './http/admission.js';
import { bodyReader } from './http/body.js';
import { hostNameOf, isApiKey, originOf, refuseForeign, requireKey } from './http/guards.js';
import { Reply } from './http/reply.js';
import { Metrics } from './metrics.js';

export interface HandlerOptions {
  /** What clients call the model. By default 'model'. */
  name?: string;
  /** Clients must send it as a bearer token, except to /health. */
  apiKey?: string;
  /** Serves addresses other than loopback although there is no `apiKey`. */
  open?: boolean;
  /** Names that the Host header may have on loopback, besides loopback's own. '*' allows all. */
  allowedHosts?: readonly string[];
  /** Origins of the web pages that may call the server. '*' allows all. */
  allowedOrigins?: readonly string[];
  /** The most requests in progress, running or waiting. Each choice counts as one. By default 1,024. */
  maxRequests?: number;
  /** By default 8 MiB. */
  maxBodyBytes?: number;
  /** How long a client may read nothing of its answer before it is disconnected. By default a minute. */
  stallMs?: number;
  /** Hears of the failures that are not a client's fault. By default they are printed. */
  onError?: (error: unknown) => void;
}

export interface Handler {
  /** Takes the request and the response of node:http. */
  (request: object, response: object): void;
  /** Refuses new requests, and resolves when the others have ended. Those that outlast `graceMs`, by default 25 s, get an error. */
  drain(options?: { graceMs?: number }): Promise<void>;
}

const ENDPOINTS: readonly (readonly [route: string, task: Model['task'], endpoint: Endpoint])[] = [
  ['/v1/chat/completions', 'generate', chat],
  ['/v1/completions', 'generate', complete],
  ['/v1/embeddings', 'embed', embed],
  ['/v1/rerank', 'rerank', rerank],
];

const DEFAULTS = {
  name: 'model',
  apiKey: undefined,
  open: false,
  allowedHosts: [],
  allowedOrigins: [],
  maxRequests: 1024,
  maxBodyBytes: 2 ** 23,
  stallMs: 60_000,
  onError: (error: unknown) => console.error(error),
};
/** A day, which is well within what a timer can wait. */
const MOST_MS = 86_400_000;

function check(name: string, value: unknown, isAllowed: boolean, wanted: string): void {
  if (!isAllowed) throw new TypeError(`${name} must be ${wanted}, not ${describe(value)}.`);
}

function checkCount(name: string, value: number, least: number, most: number): void {
  check(
    name,
    value,
    Number.isInteger(value) && value >= least && value <= most,
    `a whole number from ${least} to ${most}`,
  );
}

/** Each item as a request's header would have it. */
function allowed(name: string, list: readonly string[], read: (text: string) => string | undefined, like: string) {
  check(name, list, Array.isArray(list), 'an array');
  return list.map((item) => {
    const value = item === '*' ? item : typeof item === 'string' ? read(item) : undefined;
    check(`Each of ${name}`, item, value !== undefined, `'*' or like '${like}'`);
    return value as string;
  });
}

function settingsOf(options: HandlerOptions) {
  checkOptions(options, Object.keys(DEFAULTS), 'createHandler');
  const given: HandlerOptions = Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
  const settings = { ...DEFAULTS, ...given };
  const { name, apiKey, open, onError } = settings;
  check('name', name, typeof name === 'string' && name !== '', 'a string that is not empty');
  if (apiKey !== undefined && !isApiKey(apiKey))
    throw new TypeError('apiKey must be a string of visible ASCII characters, with no spaces.');
  check('open', open, typeof open === 'boolean', 'true or false');
  check('onError', onError, typeof onError === 'function', 'a function');
  checkCount('maxRequests', settings.maxRequests, 1, 2 ** 20);
  checkCount('maxBodyBytes', settings.maxBodyBytes, 1, 2 ** 28);
  checkCount('stallMs', settings.stallMs, 1, MOST_MS);
  return {
    ...settings,
    allowedHosts: allowed('allowedHosts', settings.allowedHosts, hostNameOf, 'llm.example.com'),
    allowedOrigins: allowed('allowedOrigins', settings.allowedOrigins, originOf, 'http://localhost:3000'),
  };
}

/** OpenAI's API for a model. It is a listener for node:http, and an application that Express can mount. */
export function createHandler(model: Model, options: HandlerOptions = {}): Handler {
  check('The model', model, typeof model?.task === 'string', 'what loadModel resolves to');
  const settings = settingsOf(options);
  const { name, allowedOrigins, maxRequests, maxBodyBytes, stallMs } = settings;
  const admission = new Admission(maxRequests, maxBodyBytes);
  const metrics = new Metrics(model, () => admission.size);
  const readBody = bodyReader(maxBodyBytes);
  const card = { id: name, object: 'model', created: Math.floor(Date.now() / 1000), owned_by: 'freshet' };
  let lost: ApiError | undefined;

  function checkName(asked: string | undefined): void {
    if (asked === undefined || asked === name) return;
    const message = `There is no model ${quote(asked)} here. This server has ${JSON.stringify(name)}.`;
    throw new ApiError(404, message, { param: 'model', code: 'model_not_found' });
  }

  /** Only failures of the server's own are logged, since a refusal may quote the request. */
  function answerTo(error: unknown): ApiError {
    if (error instanceof ApiError) return error;
    if (error instanceof DeviceLost) lost = serverError(error);
    settings.onError(error);
    return serverError(error);
  }

  function serve(route: string, task: Model['task'], endpoint: Endpoint): RequestHandler {
    return async (request, response) => {
      const startMs = performance.now();
      const seconds = (): number => (performance.now() - startMs) / 1000;
      const reply = new Reply(response, stallMs);
      let ticket: Ticket | undefined;
      let status = 200;
      try {
        if (model.task !== task) {
          const routes = ENDPOINTS.filter((entry) => entry[1] === model.task).map(([path]) => path);
          throw new ApiError(400, `This model does not serve ${route}. Use ${routes.join(' or ')}.`);
        }
        ticket = admission.admit(response);
        const { json, bytes } = await readBody(request, response, ticket);
        const body = new Fields(json);
        checkName(body.string('model'));
        const { signal, resize } = ticket;
        await endpoint({
          model,
          name,
          body,
          signal,
          reply,
          reserve(prompts, n) {
            if (prompts * n > maxRequests)
              throw new ApiError(400, `${prompts * n} choices are past the limit of ${maxRequests}.`, { param: 'n' });
            if (n * bytes > maxBodyBytes) {
              const message = `A body counts once for each of n choices, which is past the limit of ${maxBodyBytes} bytes.`;
              throw new ApiError(413, message, { param: 'n' });
            }
            resize({ places: prompts * n, bytes: n * bytes });
          },
          onFirstToken: () => metrics.firstTokenSeconds.observe(seconds()),
        });
        metrics.requestSeconds.observe({ route }, seconds());
      } catch (error) {
        const answer = answerTo(error);
        status = answer.status;
        await reply.fail(answer);
      } finally {
        ticket?.release();
        metrics.requests.inc({ route, status });
      }
    };
  }

  const app = express().disable('x-powered-by').disable('etag');
  const screen = [
    refuseForeign(settings.allowedHosts, allowedOrigins),
    ...(allowedOrigins.length > 0 ? [cors({ origin: true, exposedHeaders: 'retry-after', maxAge: 600 })] : []),
  ];
  const authorise = requireKey(settings.apiKey, settings.open);
  const add = (method: 'get' | 'post', route: string, ...handlers: RequestHandler[]): void => {
    const refuseMethod: RequestHandler = (request, response) => {
      response.setHeader('allow', method.toUpperCase());
      throw new ApiError(405, `This route takes ${method.toUpperCase()}, not ${request.method}.`);
    };
    app.route(route).all(screen)[method](handlers).all(refuseMethod);
  };

  for (const [route, task, endpoint] of ENDPOINTS) add('post', route, authorise, serve(route, task, endpoint));
  add('get', '/v1/models', authorise, (_, response) => void response.json({ object: 'list', data: [card] }));
  add('get', '/v1/models/*id', authorise, (request, response) => {
    checkName([request.params.id].flat().join('/'));
    response.json(card);
  });
  add('get', '/metrics', authorise, async (_, response) => {
    const text = await metrics.registry.metrics();
    response.setHeader('content-type', metrics.registry.contentType).end(text);
  });
  add('get', '/health', (_, response) => {
    if (lost) throw lost;
    admission.checkOpen();
    response.json({ status: 'ok' });
  });

  let isMounted = false;
  app.on('mount', () => {
    isMounted = true;
  });
  app.use((request, _, next) => {
    if (isMounted) return next();
    // Several clients try OpenAI's Responses API unless they are told otherwise.
    const advice = request.path.startsWith('/v1/responses')
      ? 'Set the client to use chat completions'
      : "A client's base URL should end in /v1";
    throw new ApiError(404, `There is no route ${quote(request.path)}. ${advice}.`);
  });
  app.use(((error, _, response, _next) => {
    // Express throws this for a path that it cannot decode.
    const answer = error instanceof URIError ? new ApiError(400, 'The path is malformed.') : answerTo(error);
    return new Reply(response, stallMs).fail(answer);
  }) satisfies ErrorRequestHandler);

  const drain: Handler['drain'] = async (options = {}) => {
    checkOptions(options, ['graceMs'], 'drain');
    const { graceMs = 25_000 } = options;
    checkCount('graceMs', graceMs, 0, MOST_MS);
    await admission.drain(graceMs);
  };
  return Object.assign(app as (request: object, response: object) => void, { drain });
}
