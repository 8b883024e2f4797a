// Events that note the time, read on the host's clock.

import { out, Struct } from '../native.js';
import { nowUs } from '../stopwatch.js';
import { CU, type Driver } from './driver.js';

/** The driver gives times as f32 milliseconds, so they are exact only near an anchor. The two clocks also drift apart. */
const ANCHOR_EVERY_US = 20_000;
/** An anchor that is further off than this share of the time since the last was held up on its way. */
const MOST_DRIFT = 1e-4;

interface Anchor {
  readonly event: number;
  readonly atUs: number;
}

/** An event that is recorded on an idle stream reads as the moment at which that call returned. */
export class Clock {
  readonly #driver: Driver;
  readonly #idleStream: number;
  readonly #all: number[] = [];
  readonly #spare: number[] = [];
  readonly #result = new Struct(4);
  readonly #milliseconds = new Float32Array(this.#result.words.buffer);
  #anchor: Anchor;
  #next: Anchor | undefined;

  constructor(driver: Driver, idleStream: number) {
    this.#driver = driver;
    this.#idleStream = idleStream;
    // A stream's first events are slow.
    for (let i = 0; i < 4; i++) this.#settle(this.record(idleStream));
    this.#anchor = this.#drop();
    driver.eventSynchronize(this.#anchor.event);
  }

  record(stream: number): number {
    if (this.#spare.length === 0) this.#spare.push(this.#create());
    const event = this.#spare.pop() as number;
    this.#driver.eventRecord(event, stream);
    return event;
  }

  /** The time of an event that has run or is about to. It is not to be used again. */
  readUs(event: number): number {
    let sinceUs = this.#sinceAnchorUs(event);
    if (sinceUs === undefined) {
      this.#driver.eventSynchronize(event);
      sinceUs = this.#sinceAnchorUs(event) as number;
    }
    this.#spare.push(event);
    return this.#anchor.atUs + sinceUs;
  }

  /** Keeps the anchor recent, without waiting. */
  keepUp(hostUs: number): void {
    if (this.#next === undefined) {
      if (hostUs - this.#anchor.atUs > ANCHOR_EVERY_US) this.#next = this.#drop();
      return;
    }
    const { event, atUs } = this.#next;
    const sinceUs = this.#sinceAnchorUs(event);
    if (sinceUs === undefined) return;
    const [expectedUs, slackUs] = [this.#anchor.atUs + sinceUs, MOST_DRIFT * sinceUs];
    this.#spare.push(this.#anchor.event);
    this.#anchor = { event, atUs: Math.min(expectedUs + slackUs, Math.max(expectedUs - slackUs, atUs)) };
    this.#next = undefined;
  }

  close(): void {
    for (const event of this.#all) this.#driver.eventDestroy(event);
  }

  #create(): number {
    const event = out(this.#driver.eventCreate, 0);
    this.#all.push(event);
    return event;
  }

  #settle(event: number): void {
    this.#driver.eventSynchronize(event);
    this.#spare.push(event);
  }

  #drop(): Anchor {
    return { event: this.record(this.#idleStream), atUs: nowUs() };
  }

  #sinceAnchorUs(event: number): number | undefined {
    const status = this.#driver.status.eventElapsed(this.#result.address, this.#anchor.event, event);
    if (status === CU.ERROR_NOT_READY) return undefined;
    this.#driver.check('eventElapsed', status);
    return 1000 * this.#milliseconds[0];
  }
}
