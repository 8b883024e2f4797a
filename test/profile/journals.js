// Writes journals with made-up times, as a GPU would leave them.

import { Journal } from '../../dist/backend/thread/profiling/journal.js';
import { JOURNAL_VERSION, MOST_SPANS, Row, SpanFlag } from '../../dist/command/journal.js';
import { resourceKey } from '../../dist/command/launch.js';
import { folderOf } from '../io/scratch.js';

const CARD = { name: 'cuda', kind: 'cuda', index: 0, model: 'Test card', processors: 100, warpSize: 32 };

export class TestJournal {
  #labels = 0;
  #works = 0;
  #positions = new Map();

  constructor(folder = folderOf(), header = {}) {
    this.folder = folder;
    this.journal = new Journal(folder);
    const usual = {
      info: CARD,
      detail: 'kernels',
      host: 'one',
      pid: 1,
      openedUs: 0,
      epochUs: 0,
      mostSpans: MOST_SPANS,
    };
    this.journal.note({ type: 'header', version: JOURNAL_VERSION, ...usual, ...header });
  }

  label(label) {
    this.journal.note({ type: 'label', ...label });
    return this.#labels++;
  }

  work(label, bytes = [], values = []) {
    this.journal.add(Row.Work, label, bytes.length, values.length, ...bytes, ...values);
    return this.#works++;
  }

  plain(name, kind = 'fill') {
    return this.work(this.label({ kind, name }), [1024]);
  }

  /** A kernel whose arguments are all arrays of `threads` floats. */
  launch({ name, program }, threads, resources) {
    const values = [threads / 256, 1, 1, 256, 1, 1, threads, 1, 1, 0, 0];
    const label = this.label({ kind: 'kernel', name, program });
    const report = { registers: 32, localBytes: 0, sharedBytes: 0, block: 256, occupancy: 1, ...resources };
    this.journal.note({ type: 'resources', label, key: resourceKey(values), report });
    return this.work(
      label,
      program.params.map(() => 4 * threads),
      values,
    );
  }

  graph(name, nodeNames) {
    const nodes = nodeNames.map((one, id) => ({
      id,
      label: this.label({ kind: 'fill', name: one }),
      bytes: [8],
      values: [],
      scalars: [],
    }));
    return this.work(this.label({ kind: 'graph', name, nodes }));
  }

  /** Gives its position. Each node is an id, a start and an end. */
  span(stream, work, start, end, { arrived = start, submitted = arrived, nodes = [], serial = false } = {}) {
    const position = this.#next(stream);
    this.journal.add(Row.Span, stream, position, work, arrived, submitted, start, end, serial ? SpanFlag.Serial : 0);
    for (const node of nodes) this.journal.add(Row.Node, ...node);
    return position;
  }

  wait(stream, source, until) {
    this.journal.add(Row.Wait, stream, this.#next(stream), source, until);
  }

  /** Gives the folder. */
  close() {
    this.journal.close();
    return this.folder;
  }

  #next(stream) {
    this.#positions.set(stream, (this.#positions.get(stream) ?? 0) + 1);
    return this.#positions.get(stream);
  }
}
