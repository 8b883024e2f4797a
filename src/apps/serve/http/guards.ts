// Decides who may use the server: by address, by the Host and Origin headers, and by API key.

import { createHash, timingSafeEqual } from 'node:crypto';
import { isIPv4 } from 'node:net';
import type { RequestHandler } from 'express';
import { quote } from '../../../io/errors.js';
import { ApiError } from '../errors.js';

export function isLoopback(address: string): boolean {
  const plain = address.replace(/^::ffff:/, '');
  return plain === '::1' || (isIPv4(plain) && plain.startsWith('127.'));
}

const urlOf = (text: string): URL | undefined => (URL.canParse(text) ? new URL(text) : undefined);

/** The name in a Host header, in lower case and without its port or brackets. */
export function hostNameOf(host: string): string | undefined {
  return /[@/\\?#]/.test(host) ? undefined : urlOf(`http://${host}`)?.hostname.replace(/^\[|\]$/g, '');
}

/** An origin as browsers send it, or undefined for text that names none. */
export function originOf(text: string): string | undefined {
  const url = urlOf(text);
  return url?.host && url.pathname.length <= 1 ? `${url.protocol}//${url.host}` : undefined;
}

/** A Unix socket has no address, and is local. */
const isLocal = (address: string | undefined): boolean => address === undefined || isLoopback(address);

/**
 * Any web page can send requests to a loopback address. The browser then names the page in Origin, or, if the page's
 * own domain has been pointed at that address (DNS rebinding), in Host. `*` in a list allows all.
 */
export function refuseForeign(hosts: readonly string[], origins: readonly string[]): RequestHandler {
  return ({ headers: { host = '', origin }, socket }, _, next) => {
    const name = hostNameOf(host) ?? '';
    const isOurs = name === 'localhost' || name.endsWith('.localhost') || isLoopback(name) || hosts.includes(name);
    if (isLocal(socket.localAddress) && !isOurs && !hosts.includes('*')) {
      const message = `The host ${quote(host)} is not allowed. The server's --allow-host, or allowedHosts, adds one.`;
      throw new ApiError(403, message, { code: 'foreign_host' });
    }
    if (origin !== undefined && urlOf(origin)?.host !== host && !origins.includes(origin) && !origins.includes('*')) {
      const message = `The origin ${quote(origin)} is not allowed. The server's --allow-origin, or allowedOrigins, adds one.`;
      throw new ApiError(403, message, { code: 'foreign_origin' });
    }
    next();
  };
}

/** Whether a header can carry it. */
export const isApiKey = (key: unknown): boolean => typeof key === 'string' && /^[!-~]+$/.test(key);

const digestOf = (text: string): Buffer => createHash('sha256').update(text).digest();

/** With no key, only local connections are served, unless the server is `open`. */
export function requireKey(apiKey: string | undefined, open: boolean): RequestHandler {
  // Digests have one length, so the time of the comparison says nothing about the key.
  const wanted = apiKey === undefined ? undefined : digestOf(apiKey);
  return ({ headers, socket }, response, next) => {
    if (wanted === undefined) {
      if (open || isLocal(socket.localAddress)) return next();
      throw new ApiError(403, 'This server answers only on loopback, since it has no apiKey and is not set as open.');
    }
    const [, given = ''] = /^Bearer +(\S+)$/i.exec(headers.authorization ?? '') ?? [];
    if (timingSafeEqual(digestOf(given), wanted)) return next();
    response.setHeader('www-authenticate', 'Bearer');
    const message = `The API key is ${given ? 'wrong' : 'missing'}. Send it as "Authorization: Bearer KEY".`;
    throw new ApiError(401, message, { code: 'invalid_api_key' });
  };
}
