// Line charts side by side, as an SVG file that needs nothing else.

import { printable } from '../../io/errors.js';

export interface Series {
  readonly name: string;
  readonly values: readonly number[];
  /** The x of each value, rising. By default 1, 2, 3 and so on. */
  readonly places?: readonly number[];
}

export interface Chart {
  readonly title: string;
  readonly xLabel: string;
  /** Follows each number on the vertical axis. */
  readonly unit: string;
  readonly series: readonly Series[];
}

const [WIDTH, HEIGHT] = [440, 380];
const [LEFT, RIGHT, TOP, BOTTOM] = [64, 420, 96, 328];
/** Distinct to the colour-blind too. */
const COLOURS = ['#0072b2', '#d55e00'];
const MOST_DOTS = 40;
const LONGEST_TITLE = 70;

/** XML allows neither control characters nor lone surrogates, even escaped. */
function escaped(text: string): string {
  return printable(text)
    .replace(/[\p{Cs}\ufffe\uffff]/gu, '\ufffd')
    .replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

function label(x: number, y: number, text: string, attributes = ''): string {
  return `<text x="${x.toFixed(1)}" y="${y.toFixed(1)}" ${attributes}>${escaped(text)}</text>`;
}

/** Round values that enclose the range. */
function ticks(least: number, most: number, smallestStep: number): number[] {
  const rough = Math.max((most - least) / 5, smallestStep);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const last = Math.ceil(most / step);
  const first = Math.min(Math.floor(least / step), Math.max(last - 1, 0));
  return Array.from({ length: Math.max(last - first, 1) + 1 }, (_, i) => Number(((first + i) * step).toPrecision(10)));
}

function draw({ title, xLabel, unit, series }: Chart): string[] {
  const all = series.flatMap(({ values }) => values);
  const first = Math.min(...series.map(({ places }) => places?.[0] ?? 1));
  const last = Math.max(first, ...series.map(({ values, places }) => places?.at(-1) ?? values.length));
  const most = all.reduce((a, b) => Math.max(a, b), all[0] ?? 1);
  const levels = ticks(
    all.reduce((a, b) => Math.min(a, b), all[0] ?? 0),
    most,
    Math.max(most / 100, 1e-4),
  );
  const x = (at: number): number => LEFT + (RIGHT - LEFT) * (last === first ? 0.5 : (at - first) / (last - first));
  const y = (value: number): number =>
    BOTTOM - ((BOTTOM - TOP) * (value - levels[0])) / (levels[levels.length - 1] - levels[0]);
  return [
    label(LEFT, TOP - 16, title, 'font-weight="bold"'),
    label((LEFT + RIGHT) / 2, BOTTOM + 38, xLabel, 'text-anchor="middle"'),
    ...levels.flatMap((level) => [
      `<path d="M${LEFT} ${y(level).toFixed(1)}H${RIGHT}" stroke="#ddd"/>`,
      label(LEFT - 8, y(level) + 4, `${level >= 1e5 ? level.toExponential() : level}${unit}`, 'text-anchor="end"'),
    ]),
    ...[...new Set([first, ...ticks(first, last, 1)])]
      .filter((at) => at >= first && at <= last)
      .map((at) => label(x(at), BOTTOM + 18, String(at), 'text-anchor="middle"')),
    ...series.flatMap(({ name, values, places }, index) => {
      const colour = COLOURS[index % COLOURS.length];
      const points = values.map((value, i) => [x(places?.[i] ?? i + 1).toFixed(1), y(value).toFixed(1)]);
      return [
        label(RIGHT - 76 * (series.length - 1 - index), TOP - 16, `● ${name}`, `text-anchor="end" fill="${colour}"`),
        `<polyline points="${points.join(' ')}" fill="none" stroke="${colour}" stroke-width="2" stroke-linejoin="round"/>`,
        ...(points.length > MOST_DOTS ? [] : points).map(
          ([cx, cy]) => `<circle cx="${cx}" cy="${cy}" r="3" fill="${colour}"/>`,
        ),
      ];
    }),
  ];
}

export function chartsToSvg(title: string, subtitle: string, charts: readonly Chart[]): string {
  const width = WIDTH * charts.length;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${HEIGHT}" viewBox="0 0 ${width} ${HEIGHT}" role="img" font-family="sans-serif" font-size="12" fill="#222">`,
    `<title>${escaped(title)}</title>`,
    `<rect width="${width}" height="${HEIGHT}" fill="#fff"/>`,
    label(
      LEFT,
      28,
      title.length > LONGEST_TITLE ? `${title.slice(0, LONGEST_TITLE)}…` : title,
      'font-size="16" font-weight="bold"',
    ),
    label(LEFT, 48, subtitle, 'fill="#555"'),
    ...charts.flatMap((chart, index) => [`<g transform="translate(${index * WIDTH})">`, ...draw(chart), '</g>']),
    '</svg>\n',
  ].join('\n');
}
