// The string formats of JSON Schema, each as a pattern for its usual spellings.

const LEAP_YEAR = '(?:\\d\\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)';
const DAY = '(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)';
const DATE = `(?:(?!0000)\\d{4}-${DAY}|${LEAP_YEAR}-02-29)`;
const HOUR = '(?:[01]\\d|2[0-3])';
const TIME = `${HOUR}:[0-5]\\d:[0-5]\\d(?:\\.\\d{1,9})?(?:Z|[+-]${HOUR}:[0-5]\\d)`;
const DURATION_TIME = 'T(?:\\d+H(?:\\d+M(?:\\d+S)?)?|\\d+M(?:\\d+S)?|\\d+S)';
const DURATION_DATE = '(?:\\d+Y(?:\\d+M(?:\\d+D)?)?|\\d+M(?:\\d+D)?|\\d+D)';
const HEX = '[0-9a-fA-F]';
const OCTET = '(?:25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)';
const LABEL = '[a-zA-Z0-9]+(?:-[a-zA-Z0-9]+)*';
const DOMAIN = `(?:${LABEL}\\.)+[a-zA-Z]{2,}`;
const URI_CHARACTER = `(?:[\\w.~!$&'()*+,;=:@/?-]|%${HEX}{2})`;
const URI = `[a-z][a-z0-9]*://(?:${DOMAIN}|localhost)(?::[1-9]\\d{0,3})?(?:[/?]${URI_CHARACTER}*)?(?:#${URI_CHARACTER}*)?`;

const uuid = (version: string): string => `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-[89abAB]${HEX}{3}-${HEX}{12}`;
/** From one to `most` groups of an IPv6 address, or none. */
const groups = (most: number): string => (most > 0 ? `(?:${HEX}{1,4}(?::${HEX}{1,4}){0,${most - 1}})?` : '');
const SHORT_IPV6 = Array.from({ length: 8 }, (_, before) => `${groups(before)}::${groups(7 - before)}`);

const SPELLINGS: Record<string, string> = {
  date: DATE,
  time: TIME,
  'date-time': `${DATE}T${TIME}`,
  duration: `P(?:${DURATION_DATE}(?:${DURATION_TIME})?|${DURATION_TIME}|\\d+W)`,
  email: `[\\w+-]+(?:\\.[\\w+-]+)*@${DOMAIN}`,
  // The longest name is then within the limits on a label and on the whole.
  hostname: `(?=.{1,63}$)${LABEL}(?:\\.${LABEL})*`,
  ipv4: `${OCTET}(?:\\.${OCTET}){3}`,
  ipv6: [`${HEX}{1,4}(?::${HEX}{1,4}){7}`, ...SHORT_IPV6].join('|'),
  uri: URI,
  uuid: uuid('[1-8]'),
  uuid4: uuid('4'),
};

export const FORMATS = new Map(Object.entries(SPELLINGS).map(([name, source]) => [name, `^(?:${source})$`]));

/** Formats that any string has. */
export const FREE_FORMATS = ['binary', 'password', 'path'];
