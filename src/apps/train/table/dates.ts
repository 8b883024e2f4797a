// Reads dates and times as spreadsheets and databases write them.

export const DAY_MS = 86_400_000;

/** Days since 1970 if the day comes before the month, and if it comes after. NaN where the text cannot be read that way. */
export interface DateReadings {
  readonly dayFirst: number;
  readonly monthFirst: number;
}

const MONTHS = 'jan feb mar apr may jun jul aug sep oct nov dec'.split(' ');
const NAME = `(?<name>${MONTHS.join('|')})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\\.?`;
const YEAR = '(?<year>\\d{4}|\\d\\d)';
const TIME =
  '(?:(?:T|,? )(?<hour>\\d\\d?):(?<minute>\\d\\d)(?::(?<second>\\d\\d(?:\\.\\d+)?))? ?(?<half>[ap]m)?' +
  ' ?(?:Z|UTC|GMT|(?<sign>[+-])(?<zoneHour>\\d\\d):?(?<zoneMinute>\\d\\d)?)?)?';

/** A form with `a` and `b` may have the day or the month first. With points the day always is, and 1.2.10 is a version. */
const FORMS = [
  '(?<year>\\d{4})(?<by>[-/.])(?<month>\\d\\d?)\\k<by>(?<day>\\d\\d?)',
  `(?<a>\\d\\d?)(?<by>[-/])(?<b>\\d\\d?)\\k<by>${YEAR}`,
  '(?<day>\\d\\d?)\\.(?<month>\\d\\d?)\\.(?<year>\\d{4})',
  `(?<day>\\d\\d?)[- ]${NAME},?[- ]${YEAR}`,
  `${NAME} (?<day>\\d\\d?),? (?<year>\\d{4})`,
].map((form) => new RegExp(`^${form}${TIME}$`, 'i'));

/** Undefined if the text is no date. A time with no zone is taken as UTC. */
export function readDate(text: string): DateReadings | undefined {
  let parts: Readonly<Record<string, string | undefined>> | undefined;
  for (let form = 0; form < FORMS.length && !parts; form++) parts = FORMS[form].exec(text)?.groups;
  if (!parts) return undefined;
  const { year = '', name, a, b, half, sign, hour = 0, minute = 0, second = 0, zoneHour = 0, zoneMinute = 0 } = parts;
  // Two digits are a year from 1969 to 2068, as in POSIX.
  const fullYear = Number(year) + (year.length > 2 ? 0 : Number(year) < 69 ? 2000 : 1900);
  const hours = half ? (Number(hour) % 12) + (/p/i.test(half) ? 12 : 0) : Number(hour);
  const zoneMinutes = (sign === '-' ? -1 : 1) * (60 * Number(zoneHour) + Number(zoneMinute));
  const timeMs = 1000 * (60 * (60 * hours + Number(minute) - zoneMinutes) + Number(second));
  const days = (month: number, day: number): number =>
    month >= 1 && month <= 12 && day >= 1 && day <= 31
      ? (Date.UTC(fullYear, month - 1, day) + timeMs) / DAY_MS
      : Number.NaN;
  const month = name ? MONTHS.indexOf(name.toLowerCase()) + 1 : Number(parts.month ?? b);
  const dayFirst = days(month, Number(parts.day ?? a));
  const monthFirst = a === undefined ? dayFirst : days(Number(a), Number(b));
  return Number.isNaN(dayFirst) && Number.isNaN(monthFirst) ? undefined : { dayFirst, monthFirst };
}
