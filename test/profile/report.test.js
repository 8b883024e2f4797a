// The report, in Chromium.

import assert from 'node:assert/strict';
import { existsSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { kernel } from 'freshet';
import { Row, Stall } from '../../dist/command/journal.js';
import { loadDevices } from '../../dist/profile/load.js';
import { reportOf } from '../../dist/profile/report.js';
import { needs } from '../support/installed.js';
import { TestJournal } from './journals.js';

const executablePath =
  process.env.FRESHET_TEST_CHROMIUM ??
  (process.env.PATH ?? '')
    .split(delimiter)
    .flatMap((folder) => ['chromium', 'chromium-browser', 'google-chrome'].map((name) => join(folder, name)))
    .find(existsSync);
const skip =
  needs('playwright-core').skip ||
  (!process.env.CI && !executablePath && 'Chromium is not on PATH, and FRESHET_TEST_CHROMIUM is not set');

const HOSTILE = [
  '</script><img src=x onerror="window.broken = true">',
  '<!--<script>',
  '<svg onload="window.broken = true">&amp; $& \u2028 "\\',
  '__proto__',
];

const named = (name) =>
  kernel(
    { x: 'f32[]' },
    ({ x }, t) => {
      x[t.global.x] *= 2;
    },
    { name },
  );

describe('the report', { skip }, () => {
  let browser;
  before(async () => {
    const { chromium } = await import('playwright-core');
    browser = await chromium.launch({ executablePath: executablePath ?? 'chromium' });
  });
  after(() => browser?.close());

  /** Fails if the page logs or throws anything, or asks for anything but itself. */
  async function withReport(made, title, body) {
    const { devices } = await loadDevices(made.close());
    devices[0].ceilings = { bytesPerSecond: 3e12, operationsPerSecond: { f32: 5e13, bf16: 8e14 } };
    const path = join(made.folder, 'report.html');
    writeFileSync(path, [...reportOf({ title, notes: [title], devices })].join(''));
    const page = await browser.newPage({ viewport: { width: 1300, height: 1000 } });
    const events = [];
    page.on('console', (message) => events.push(message.text()));
    page.on('pageerror', (error) => events.push(error.stack));
    page.on('request', (request) => events.push(request.url()));
    await page.goto(pathToFileURL(path).href);
    await body(page);
    assert.deepEqual(events, [pathToFileURL(path).href]);
    await page.close();
  }

  const painted = (page) =>
    page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
  const viewOf = (page) => painted(page).then(() => page.textContent('#window'));
  const pixelsOf = (page) => painted(page).then(() => page.$eval('#timeline', (canvas) => canvas.toDataURL()));
  const columnOf = async (page, title) => {
    const titles = await page.locator('th').allTextContents();
    return page.locator(`td:nth-child(${titles.indexOf(title) + 1})`).allTextContents();
  };

  /** Moves to a share of the way along the first track, and gives the tooltip's text. */
  async function pointAt(page, share, down = 64) {
    const { x, y, width } = await page.locator('#timeline').boundingBox();
    await page.mouse.move(x + 116 + share * (width - 116), y + down);
    return page.innerText('#tooltip');
  }

  test('names stay text in the title, the table, the roofline and the tooltips', async () => {
    const made = new TestJournal();
    for (const [i, name] of HOSTILE.entries())
      made.span(0, made.launch(named(name), 1024 << (4 * i)), 100 * i, 100 * i + 100 - i);
    await withReport(made, HOSTILE[0], async (page) => {
      assert.deepEqual([await page.textContent('h1'), await page.textContent('#notes')], [HOSTILE[0], HOSTILE[0]]);
      assert.deepEqual(await page.locator('td bdi').allTextContents(), HOSTILE);
      assert.ok((await page.locator('svg text').allTextContents()).includes(HOSTILE[1]));
      for (const [i, name] of HOSTILE.entries()) {
        await pointAt(page, (i + 0.5) / HOSTILE.length);
        assert.equal(await page.textContent('#tooltip h3'), name);
      }
      await page.locator('circle').first().hover();
      assert.equal(await page.textContent('#tooltip h3'), HOSTILE[0]);
      assert.deepEqual(await page.evaluate(() => [window.broken, document.querySelectorAll('img, svg').length]), [
        undefined,
        1,
      ]);
    });
  });

  test('it shows causes, waits, memory and spills, and zooms, pans, sorts and filters', async () => {
    const made = new TestJournal();
    const lean = made.launch(named('lean'), 1 << 20);
    const heavy = made.launch(named('heavy'), 1 << 20, { localBytes: 96, occupancy: 0.25 });
    made.journal.add(Row.Stall, 0, Stall.Compiler, 0, 400);
    made.journal.add(Row.Memory, 0, 3 << 20);
    made.wait(1, 0, made.span(0, lean, 400, 700, { arrived: 0, submitted: 400 }));
    made.span(1, heavy, 900, 1000, { arrived: 500 });
    await withReport(made, 'run', async (page) => {
      assert.match(
        await page.innerText('#summary'),
        /Busy\s+40%.*Peak memory\s+3\.00 MiB.*400 µs a kernel was compiling/s,
      );
      assert.match(await pointAt(page, 0.2), /Idle: a kernel was compiling\s+took\s+400 µs/);
      assert.match(await pointAt(page, 0.5), /lean\s+took\s+300 µs.*4096 \(256 each\).*8\.00 MiB, at 28\.0 GB\/s/s);
      assert.match(await pointAt(page, 0.5, 140), /3\.00 MiB in use/);
      await page.mouse.move(0, 0);
      const withArrow = await pixelsOf(page);
      await page.uncheck('#show-waits');
      assert.notEqual(await pixelsOf(page), withArrow);

      assert.equal(await viewOf(page), '1.00 ms from 0 µs');
      await page.click('#zoom-in');
      assert.equal(await viewOf(page), '500 µs from 250 µs');
      await pointAt(page, 0.5);
      await page.mouse.down();
      await pointAt(page, 0.3);
      await page.mouse.up();
      assert.equal(await viewOf(page), '500 µs from 350 µs');
      await page.keyboard.down('Control');
      await page.mouse.wheel(0, -100);
      await page.keyboard.up('Control');
      await page.waitForFunction(() => /^[1-4]\d\d µs/.test(document.getElementById('window').textContent));
      await page.keyboard.press('0');
      await page.keyboard.down('Shift');
      await pointAt(page, 0.1);
      await page.mouse.down();
      await pointAt(page, 0.3);
      await page.mouse.up();
      await page.keyboard.up('Shift');
      assert.equal(await viewOf(page), '200 µs from 100 µs');

      assert.deepEqual(await columnOf(page, 'Occupancy'), ['100%', '25%']);
      await page.getByRole('button', { name: 'Spills' }).click();
      assert.deepEqual(await columnOf(page, 'Spills'), ['96 B', '0 B']);
      await page.fill('#filter', 'LEA');
      assert.deepEqual(await columnOf(page, 'Total'), ['300 µs']);
      await page.click('tbody tr');
      assert.deepEqual([await page.locator('.marked').count(), await page.locator('circle').count()], [2, 2]);
      assert.match(await page.textContent('#roofline'), /copy 3\.00 TB\/s.*bf16 800 TFLOP\/s.*f32 50\.0 TFLOP\/s/);
      await page.setViewportSize({ width: 380, height: 700 });
      await page.waitForFunction(() => document.documentElement.scrollWidth <= 380);
    });
  });

  test('a frame draws by the pixel, and not by the span', async () => {
    const made = new TestJournal();
    const work = made.plain('tick');
    for (let i = 0; i < 100_000; i++) made.span(0, work, 3 * i, 3 * i + 2);
    await withReport(made, 'run', async (page) => {
      await page.evaluate(() => {
        const { fillRect } = CanvasRenderingContext2D.prototype;
        window.fills = 0;
        CanvasRenderingContext2D.prototype.fillRect = function (...args) {
          window.fills++;
          fillRect.apply(this, args);
        };
      });
      await page.keyboard.press('0');
      await painted(page);
      const fills = await page.evaluate(() => window.fills);
      assert.ok(fills > 2000 && fills < 4000, `${fills}`);
    });
  });
});
