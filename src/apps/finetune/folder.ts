// A run's folder. Beside the model that the run makes, it has a record of the run, and a checkpoint while that is unfinished.

import { existsSync } from 'node:fs';
import { mkdir, readdir, readFile, rm, rmdir, writeFile } from 'node:fs/promises';
import { basename, isAbsolute, join } from 'node:path';
import { isObject, tryJson } from '../../base/json.js';
import { checkWritable, removeStaleDrafts, writeAtomically } from '../../io/atomic.js';
import { fileError, InputError, printable, quoteList, rethrowReading } from '../../io/errors.js';
import { readSafetensors, writeSafetensors } from '../../io/safetensors.js';
import { checkVersion } from '../../nn/checkpoints/checkpoint.js';
import type { Stored } from '../../nn/checkpoints/state.js';
import { refuseChanged } from '../train/resume.js';
import type { Settings } from './settings.js';

const [RECORD, CHECKPOINT] = ['finetune.json', 'finetune.checkpoint'];
const [FORMAT, VERSION] = ['freshet-finetune', 1];

export interface History {
  /** Each step's, from before its update. */
  readonly losses: readonly number[];
  /** After so many steps. */
  readonly heldOut: readonly { readonly step: number; readonly loss: number }[];
}

export interface RunRecord extends History {
  readonly settings: Settings;
  /** Of the data's tokens. */
  readonly fingerprint: string;
}

export interface Resumed extends RunRecord {
  /** Undefined if the run had not yet saved, or has finished. */
  readonly tensors: Stored | undefined;
}

const textOf = (record: RunRecord): string => `${JSON.stringify({ format: FORMAT, version: VERSION, ...record })}\n`;

function parseRecord(path: string, text = ''): RunRecord {
  const value = tryJson(text);
  if (isObject(value) && value.format === FORMAT) {
    checkVersion(path, String(value.version), VERSION);
    const { settings, fingerprint, losses, heldOut } = value as unknown as RunRecord;
    const hasCounts = [settings?.steps, settings?.batch, settings?.length].every((n) => Number.isInteger(n) && n > 0);
    if (hasCounts && Array.isArray(losses) && Array.isArray(heldOut)) return { settings, fingerprint, losses, heldOut };
  }
  throw new InputError(`${printable(path)} is damaged, or is not from freshet finetune, so the run cannot be resumed.`);
}

export class RunFolder {
  readonly path: string;
  readonly checkpoint: string;
  readonly #record: string;
  #wasMade = false;
  #wasBegun = false;

  constructor(path: string) {
    this.path = path;
    this.checkpoint = join(path, CHECKPOINT);
    this.#record = join(path, RECORD);
  }

  /** For a new run. Throws unless the folder can be written to, and has nothing in it but hidden files. */
  async claim(): Promise<void> {
    const { path } = this;
    const names = await mkdir(path, { recursive: true })
      .then((made) => {
        this.#wasMade = made !== undefined;
        return readdir(path);
      })
      .catch((error: NodeJS.ErrnoException) => {
        if (error.code === 'EEXIST') throw new InputError(`--out takes a folder, but ${printable(path)} is a file.`);
        throw fileError('write', path, error);
      });
    const shown = names.filter((name) => !name.startsWith('.'));
    if (shown.length > 0) throw this.#taken(shown);
    await checkWritable(this.#record);
  }

  /** Notes the run before its first step. Of two runs that have claimed one folder, only the first gets past this. */
  async begin(record: RunRecord): Promise<void> {
    await writeFile(this.#record, textOf(record), { flag: 'wx' }).catch((error: NodeJS.ErrnoException) => {
      throw error.code === 'EEXIST' ? this.#taken([RECORD]) : fileError('write', this.#record, error);
    });
    this.#wasBegun = true;
  }

  /** After a failure, leaves nothing of a new run that has saved nothing. */
  async abandon(): Promise<void> {
    const names = await readdir(this.path).catch(() => []);
    if (this.#wasBegun && names.every((name) => name === RECORD || name.startsWith('.')))
      await rm(this.#record, { force: true });
    if (this.#wasMade) await rmdir(this.path).catch(() => {});
  }

  /** Throws if an option that was `given` differs from the run's. */
  async resume(given: Partial<Settings> & Pick<Settings, 'model'>, ranks: number): Promise<Resumed> {
    if (!existsSync(this.#record))
      throw new InputError(
        `There is no run to resume in ${printable(this.path)}. Name its folder with --out, or leave out --resume.`,
      );
    const saved = existsSync(this.checkpoint) ? await readSafetensors(this.checkpoint) : undefined;
    const record = saved
      ? parseRecord(this.checkpoint, saved.metadata.run)
      : parseRecord(this.#record, await readFile(this.#record, 'utf8').catch(rethrowReading(this.#record)));
    const { model, ...options } = given;
    const used = String(record.settings.model);
    // A run may go on in a folder that was moved, or on another machine.
    const hasMoved = isAbsolute(used) && !existsSync(used) && basename(used) === basename(model);
    if (model !== used && !hasMoved)
      throw new InputError(`${printable(this.path)} is a run on ${printable(used)}. Name that model to go on with it.`);
    refuseChanged(this.path, record.settings, options, ranks);
    return { ...record, settings: { ...record.settings, model }, tensors: saved?.tensors };
  }

  async save(record: RunRecord, tensors: Stored): Promise<void> {
    await removeStaleDrafts(this.checkpoint);
    await writeSafetensors(this.checkpoint, { tensors, metadata: { run: textOf(record) } });
  }

  /** Call this once the finished model is in the folder. */
  async finish(record: RunRecord): Promise<void> {
    await writeAtomically(this.#record, [Buffer.from(textOf(record))]);
    await rm(this.checkpoint, { force: true });
  }

  #taken(names: readonly string[]): InputError {
    const advice = names.includes(RECORD) ? 'Add --resume to go on with that run, or name' : 'Name';
    return new InputError(
      `${printable(this.path)} already has ${quoteList(names, 3)}, and a new run replaces nothing. ${advice} another folder with --out.`,
    );
  }
}
