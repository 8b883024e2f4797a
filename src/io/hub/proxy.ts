// `fetch` by way of the proxy that the environment names, which Node's own ignores.

import type { Dispatcher } from 'undici';
import { HubError } from './settings.js';

/** The lower-case spelling comes first, as in curl and Python. */
const setting = (name: string): string => (process.env[name] || process.env[name.toUpperCase()] || '').trim();

/** An entry of NO_PROXY is `*`, or a host that stands for its subdomains too, with or without a port. */
function isExempt({ hostname, port, protocol }: URL): boolean {
  const names = [
    hostname,
    hostname.replace(/^\[|\]$/g, ''),
    `${hostname}:${port || (protocol === 'https:' ? 443 : 80)}`,
  ];
  const entries =
    setting('no_proxy')
      .toLowerCase()
      .match(/[^\s,]+/g) ?? [];
  return entries.some(
    (entry) => entry === '*' || names.some((name) => `.${name}`.endsWith(entry.replace(/^\*?\.?/, '.'))),
  );
}

export function proxyFor(url: URL): URL | undefined {
  const variable = [`${url.protocol.slice(0, -1)}_proxy`, 'all_proxy'].find(setting);
  if (variable === undefined || isExempt(url)) return undefined;
  const address = setting(variable).replace(/^(?!\w+:\/\/)/, 'http://');
  if (/^https?:/i.test(address) && URL.canParse(address)) return new URL(address);
  // The value is not quoted, since it may have a password in it.
  throw new HubError(
    `${variable.toUpperCase()} is not an HTTP proxy's address, such as http://host:3128. Correct or unset it.`,
  );
}

const agents = new Map<string, Dispatcher>();

export async function fetchByProxy(url: string, init: RequestInit): Promise<Response> {
  if (!['http_proxy', 'https_proxy', 'all_proxy'].some(setting)) return fetch(url, init);
  const undici = await import('undici');
  // Each redirect comes through here, since its host may have another proxy or none.
  const dispatch: Dispatcher['dispatch'] = (request, handler) => {
    const uri = proxyFor(new URL(String(request.origin)))?.href ?? '';
    const agent = agents.get(uri) ?? (uri ? new undici.ProxyAgent({ uri, proxyTunnel: false }) : new undici.Agent());
    agents.set(uri, agent);
    return agent.dispatch(request, handler);
  };
  return undici.fetch(url, { ...init, dispatcher: { dispatch } } as object) as Promise<unknown> as Promise<Response>;
}
