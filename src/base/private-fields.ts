// The #private members of instances, which no reflection in the language shows.

import type { Runtime, Session } from 'node:inspector';
import { createRequire } from 'node:module';
import { memoiseWeakly } from './containers/memoise.js';

/** Patterns for private members: as written, and as compilers rewrite them into WeakMaps for older engines. */
const NATIVE = /\.#[\w$]/;
const REWRITTEN = /classPrivate|__private/;

type Privacy = { native: boolean; rewritten: boolean };

const privacyOfClass = memoiseWeakly((prototype: object): Privacy => {
  const text =
    typeof prototype.constructor === 'function' ? Function.prototype.toString.call(prototype.constructor) : '';
  const { native, rewritten } = privacyOf(Object.getPrototypeOf(prototype));
  return { native: native || NATIVE.test(text), rewritten: rewritten || REWRITTEN.test(text) };
});

/** Which kinds of private member appear in the source text of a class and of its base classes. */
function privacyOf(prototype: object | null): Privacy {
  if (prototype === null || prototype === Object.prototype) return { native: false, rewritten: false };
  return privacyOfClass(prototype);
}

export function hasPrivateMembers(instance: object): boolean {
  const { native, rewritten } = privacyOf(Object.getPrototypeOf(instance));
  return native || rewritten;
}

/** A session within one thread answers before `post` returns. */
function ask<Answer>(session: Session, method: string, parameters: object): Answer {
  let outcome = { error: new Error(`${method} gave no answer.`) as Error | null, answer: undefined as unknown };
  session.post(method, parameters, (error, answer) => {
    outcome = { error, answer };
  });
  if (outcome.error) throw outcome.error;
  return outcome.answer as Answer;
}

/**
 * The inspector refers to objects by id, and can reach ours only from the global object. They are put there under this
 * key.
 */
const HANDOVER = 'freshet private fields';

function inspect(instance: object): [string, unknown][] {
  const inspector: typeof import('node:inspector') = createRequire(import.meta.url)('node:inspector');
  const session = new inspector.Session();
  const fields: [string, unknown][] = [];
  session.connect();
  Reflect.set(globalThis, HANDOVER, [instance, fields]);
  try {
    const [objectId, fieldsId] = [0, 1].map(
      (i) =>
        ask<Runtime.EvaluateReturnType>(session, 'Runtime.evaluate', { expression: `globalThis['${HANDOVER}'][${i}]` })
          .result.objectId,
    );
    type Properties = { privateProperties?: { name: string; value?: Runtime.RemoteObject }[] };
    const { privateProperties = [] } = ask<Properties>(session, 'Runtime.getProperties', {
      objectId,
      ownProperties: true,
    });
    for (const { name, value } of privateProperties) {
      if (value?.type !== 'object' || value.objectId === undefined) continue;
      ask(session, 'Runtime.callFunctionOn', {
        objectId: fieldsId,
        functionDeclaration: 'function (...field) { this.push(field); }',
        arguments: [{ value: name }, { objectId: value.objectId }],
      });
    }
    return fields;
  } finally {
    Reflect.deleteProperty(globalThis, HANDOVER);
    session.disconnect();
  }
}

/**
 * The private fields that hold objects, by the engine's inspector; it opens no port. Undefined if there may be some that
 * cannot be seen: a compiler has rewritten them, or this runtime has no inspector.
 */
export function privateFieldsOf(instance: object): [name: string, value: unknown][] | undefined {
  const { native, rewritten } = privacyOf(Object.getPrototypeOf(instance));
  if (rewritten) return undefined;
  try {
    return native ? inspect(instance) : [];
  } catch {
    return undefined;
  }
}
