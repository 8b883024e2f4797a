// The engine's inspector, for what no reflection in the language shows. It opens no port.

import type { Session } from 'node:inspector';
import { createRequire } from 'node:module';

/** Sends a command and gives its answer. A session within one thread answers before `post` returns. */
export type Ask = <Answer>(method: string, parameters?: object) => Answer;

/** Runs `work` in a session of its own. The module loads only now, and this throws in an engine that has none. */
export function withInspector<T>(work: (ask: Ask, session: Session) => T): T {
  const inspector: typeof import('node:inspector') = createRequire(import.meta.url)('node:inspector');
  const session = new inspector.Session();
  const ask: Ask = <Answer>(method: string, parameters?: object): Answer => {
    let outcome = { error: new Error(`${method} gave no answer.`) as Error | null, answer: undefined as unknown };
    session.post(method, parameters, (error, answer) => {
      outcome = { error, answer };
    });
    if (outcome.error) throw outcome.error;
    return outcome.answer as Answer;
  };
  session.connect();
  try {
    return work(ask, session);
  } finally {
    session.disconnect();
  }
}
