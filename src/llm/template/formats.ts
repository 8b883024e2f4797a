// Python's ways to format values: str.format, the % operator, json.dumps and strftime.

import {
  asNumber,
  asText,
  compare,
  type Dict,
  isList,
  isNumeric,
  isTrue,
  itemsOf,
  padExponent,
  repr,
  str,
  takes,
  typeName,
  type Value,
} from './values.js';

/** Python rounds a tie to the even digit, and `toFixed` away from zero. */
export function fixed(value: number, digits: number): string {
  const exact = value.toFixed(Math.min(digits + 60, 100));
  const cut = exact.slice(0, exact.indexOf('.') + 1 + digits).replace(/\.$/, '');
  return /^\.?50*$/.test(exact.slice(cut.length)) && /[02468]$/.test(cut) ? cut : value.toFixed(digits);
}

const RADIXES: Readonly<Record<string, number>> = { d: 10, b: 2, o: 8, x: 16, X: 16 };

function digitsOf(size: number, type: string, precision = 6): string {
  if (type in RADIXES) {
    const digits = BigInt(Math.trunc(size)).toString(RADIXES[type]);
    return type === 'X' ? digits.toUpperCase() : digits;
  }
  if (type === 'f') return fixed(size, precision);
  if (type === '%') return `${fixed(100 * size, precision)}%`;
  if (type === 'e') return padExponent(size.toExponential(precision));
  if (type !== 'g') throw new TypeError(`the format "${type}" is not supported for a number`);
  const places = Math.max(precision, 1) - 1;
  const exponent = Number(size.toExponential(places).split('e')[1]);
  const digits = exponent < -4 || exponent > places ? digitsOf(size, 'e', places) : fixed(size, places - exponent);
  return digits.replace(/\.0*(?=e|$)|(?<=\.\d*[1-9])0+(?=e|$)/, '');
}

/** Python's `format(value, spec)`. */
function formatValue(value: Value, spec: string): string {
  if (spec === '') return str(value);
  const parts = /^(?:(.)?([<>^=]))?([-+ ])?(0)?(\d+)?([,_])?(?:\.(\d+))?([a-zA-Z%])?$/su.exec(spec);
  if (parts === null) throw new TypeError(`the format "${spec}" is not supported`);
  const [, fill, align, plus = '', zero, width = 0, comma, places, type] = parts;
  const precision = places === undefined ? undefined : Number(places);
  let [sign, body] = ['', ''];
  if (isNumeric(value)) {
    const size = Math.abs(Number(value));
    const usual = typeof value !== 'number' ? 'd' : places ? 'g' : undefined;
    sign = Number(value) < 0 ? '-' : plus.replace('-', '');
    body = type || usual ? digitsOf(size, type ?? usual, precision) : repr(size);
    if (comma) body = body.replace(/^\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, comma));
  } else body = [...asText(value)].slice(0, precision).join('');
  const room = Math.max(0, Number(width) - sign.length - [...body].length);
  const padding = (count: number): string => (fill ?? zero ?? ' ').repeat(count);
  const side = align ?? (!isNumeric(value) ? '<' : zero ? '=' : '>');
  if (side === '=') return sign + padding(room) + body;
  const before = side === '>' ? room : side === '^' ? room >> 1 : 0;
  return padding(before) + sign + body + padding(room - before);
}

export function formatBraces(text: string, args: readonly Value[], named: Dict): string {
  let next = 0;
  const field = /\{\{|\}\}|\{(\w*)((?:\[[^\]]+\])*)(?:!([rs]))?(?::([^{}]*))?\}|[{}]/g;
  return text.replace(field, (whole, name?: string, path = '', conversion?: string, spec = '') => {
    if (whole === '{{' || whole === '}}') return whole[0];
    if (name === undefined) throw new SyntaxError(`the format string ${repr(text)} is not supported`);
    const index = name === '' ? next++ : Number(name);
    if (!(index < args.length) && !named.has(name)) throw new RangeError(`format has no argument for ${whole}`);
    let value = index < args.length ? args[index] : named.get(name);
    for (const key of path.match(/[^[\]]+/g) ?? []) value = value instanceof Map ? value.get(key) : itemsOf(value)[key];
    return formatValue(conversion === 'r' ? repr(value) : conversion ? str(value) : value, spec);
  });
}

export function formatPercent(text: string, operand: Value): string {
  const values = isList(operand) && Object.isFrozen(operand) ? [...operand] : [operand];
  const field = /%(?:\((\w+)\))?([-+ 0]*)(\d*)(\.\d+)?(.?)/gs;
  const result = text.replace(field, (whole, name: string, flags: string, width: string, places = '', type = '') => {
    if (type === '%') return '%';
    if (name ? !(operand instanceof Map && operand.has(name)) : values.length === 0) {
      throw new RangeError(`% has no value for ${whole}`);
    }
    const value = name ? (operand as Dict).get(name) : values.shift();
    const left = flags.includes('-');
    if (/[sr]/.test(type))
      return formatValue((type === 's' ? str : repr)(value), `${left ? '<' : '>'}${width}${places}`);
    const sign = flags.includes('+') ? '+' : flags.includes(' ') ? ' ' : '';
    const padding = left ? `<${sign}` : flags.includes('0') ? `${sign}0` : sign;
    return formatValue(asNumber(value), `${padding}${width}${places}${type === 'i' ? 'd' : type || '?'}`);
  });
  if (values.length > 0 && !(operand instanceof Map)) throw new RangeError(`${repr(text)} % leaves a value unused`);
  return result;
}

/** transformers' `tojson`, which unlike Jinja's own leaves HTML's characters and the order of keys alone. */
export const toJson = takes('value ensure_ascii indent separators sort_keys', (root, ascii, indent, marks, sorted) => {
  const step = indent == null ? undefined : typeof indent === 'string' ? indent : ' '.repeat(asNumber(indent));
  const [comma, colon] = marks == null ? [step === undefined ? ', ' : ',', ': '] : itemsOf(marks).map(asText);
  function write(value: Value, margin: string): string {
    if (typeof value === 'bigint' || typeof value === 'number') return repr(value);
    if (value === undefined || typeof value === 'function') throw new TypeError(`${typeName(value)} is not JSON`);
    if (typeof value !== 'object' || value === null) return JSON.stringify(value);
    const inner = margin + (step ?? '');
    const keys = isList(value) ? [] : [...value.keys()];
    if (isTrue(sorted)) keys.sort(compare);
    const items = isList(value)
      ? value.map((item) => write(item, inner))
      : keys.map((key) => JSON.stringify(str(key)) + colon + write(value.get(key), inner));
    const [open, close] = isList(value) ? '[]' : '{}';
    return items.length === 0 ? open + close : open + inner + items.join(comma + inner) + margin + close;
  }
  const json = write(root, step === undefined ? '' : '\n');
  const escaped = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return isTrue(ascii) ? json.replace(/[\x7f-\uffff]/g, escaped) : json;
});

/** In local time and in English, as Python does unless its program has set a locale. */
export function strftime(date: Date, format: string): string {
  const word = (options: Intl.DateTimeFormatOptions): string => date.toLocaleDateString('en-US', options);
  const hours = date.getHours();
  const fields: Record<string, () => string | number> = {
    ...{ Y: () => date.getFullYear(), y: () => date.getFullYear() % 100, m: () => date.getMonth() + 1 },
    ...{ d: () => date.getDate(), H: () => hours, I: () => hours % 12 || 12, p: () => (hours < 12 ? 'AM' : 'PM') },
    ...{ M: () => date.getMinutes(), S: () => date.getSeconds(), '%': () => '%' },
    ...{ b: () => word({ month: 'short' }), B: () => word({ month: 'long' }) },
    ...{ a: () => word({ weekday: 'short' }), A: () => word({ weekday: 'long' }) },
    ...{ F: () => strftime(date, '%Y-%m-%d'), T: () => strftime(date, '%H:%M:%S') },
  };
  return format.replace(/%(-?)(.)/g, (whole, bare: string, letter: string) => {
    const value = fields[letter]?.();
    if (value === undefined) throw new RangeError(`strftime_now does not support ${whole}`);
    return typeof value === 'number' && !bare ? String(value).padStart(2, '0') : String(value);
  });
}
