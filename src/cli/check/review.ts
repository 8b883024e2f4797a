// Leaves out the findings that are allowed or accepted, and reports the rest as text, JSON, SARIF or a baseline.

import { readFile } from 'node:fs/promises';
import { Baseline, BaselineError, formatBaseline, isBaseline } from '../../check/report/baseline.js';
import { Collection } from '../../check/report/collection.js';
import { KINDS } from '../../check/report/kinds.js';
import { counted, formatCollection } from '../../check/report/report.js';
import { formatSarif, isSarif } from '../../check/report/sarif.js';
import { writeAtomically } from '../../io/atomic.js';
import { InputError, printable, rethrowReading } from '../../io/errors.js';
import { claimInput, claimOutput } from '../../io/outputs.js';
import { type Arguments, oneOf, UsageError } from '../arguments.js';
import { version } from '../version.js';

export const REVIEW_FLAGS = {
  json: 'boolean',
  allow: 'strings',
  baseline: 'string',
  'write-baseline': 'string',
  sarif: 'string',
} as const;

type Options = Arguments<typeof REVIEW_FLAGS>['flags'];

const FINDINGS_PER_WRITE = 1000;

/** Waits for each piece to be taken, so that a long report is never all in memory. */
function print(text: string): Promise<unknown> {
  return new Promise((resolve) => process.stdout.write(text, resolve));
}

async function printJson({ findings, count }: Collection, rest: object): Promise<void> {
  await print('{"findings": [');
  for (let start = 0; start < findings.length; start += FINDINGS_PER_WRITE) {
    const lines = findings.slice(start, start + FINDINGS_PER_WRITE).map((item) => printable(JSON.stringify(item)));
    await print(`${start > 0 ? ',' : ''}\n${lines.join(',\n')}`);
  }
  await print(`${findings.length > 0 ? '\n' : ''}], ${printable(JSON.stringify({ count, ...rest })).slice(1)}\n`);
}

async function readBaseline(path: string): Promise<Baseline> {
  await claimInput(path, 'baseline');
  const text = await readFile(path, 'utf8').catch(rethrowReading(path));
  try {
    return new Baseline(text);
  } catch (error) {
    throw error instanceof BaselineError ? new InputError(`Cannot use ${printable(path)}: ${error.message}.`) : error;
  }
}

export class Review {
  readonly json: boolean;
  readonly #options: Options;
  readonly #allowed: ReadonlySet<string | undefined>;
  readonly #baseline: Baseline | undefined;

  private constructor(options: Options, allowed: ReadonlySet<string | undefined>, baseline: Baseline | undefined) {
    this.json = options.json === true;
    this.#options = options;
    this.#allowed = allowed;
    this.#baseline = baseline;
  }

  /** Checks the options and the files now, before the program runs. */
  static async open(options: Options, input: string): Promise<Review> {
    const { allow = [], baseline, 'write-baseline': written, sarif } = options;
    const kinds = allow.flatMap((list) => list.split(',')).map((kind) => oneOf('allow', kind, Object.keys(KINDS)));
    if (baseline && written) throw new UsageError('Give --baseline or --write-baseline, not both.');
    await claimInput(input, 'input');
    const accepted = baseline ? await readBaseline(baseline) : undefined;
    if (written) await claimOutput(written, 'baseline', { name: 'a baseline', matches: isBaseline });
    if (sarif) await claimOutput(sarif, 'SARIF', { name: 'SARIF', matches: isSarif });
    return new Review(options, new Set(kinds), accepted);
  }

  /**
   * Returns how many findings count. `where` ends the last line, `rest` joins the JSON, and `complete` is false if the
   * check was cut short.
   */
  async report(all: Collection, where: string, rest: object, complete = true): Promise<number> {
    const { 'write-baseline': written, sarif } = this.#options;
    const counting = all.findings.filter(({ kind }) => !this.#allowed.has(kind));
    const text = written === undefined ? undefined : formatBaseline(counting);
    const baseline = text !== undefined && complete ? new Baseline(text) : this.#baseline;
    const kept = new Collection();
    for (const finding of counting) if (!('fix' in finding && baseline?.accepts(finding))) kept.add(finding);
    const [allowed, accepted] = [all.findings.length - counting.length, counting.length - kept.count];
    kept.count = all.count - allowed - accepted;
    if (written && text && complete) await writeAtomically(written, [Buffer.from(text)]);
    else if (written) console.error(`freshet: the check was cut short, so ${printable(written)} was not written.`);
    if (sarif) await writeAtomically(sarif, [Buffer.from(formatSarif(kept.findings, version(), complete))]);
    if (this.json) {
      await printJson(kept, { ...(this.#allowed.size > 0 && { allowed }), ...(baseline && { accepted }), ...rest });
    } else {
      const total = kept.count === 0 ? 'No findings' : counted(kept.count, 'finding');
      const others = [allowed > 0 && `${allowed} allowed`, accepted > 0 && `${accepted} in the baseline`].filter(
        Boolean,
      );
      const last = `${total} in ${where}${others.length > 0 ? `, besides ${others.join(' and ')}` : ''}.`;
      await print(`${[...formatCollection(kept), last].join('\n\n')}\n`);
    }
    if (complete && baseline?.unused) {
      console.error(`freshet: the baseline has ${counted(baseline.unused, 'finding')} that this run did not.`);
    }
    return kept.count;
  }
}
