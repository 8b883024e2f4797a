// The #private members of instances, which no reflection in the language shows.

import type { Runtime } from 'node:inspector';
import { memoiseWeakly } from './containers/memoise.js';
import { type Ask, withInspector } from './system/inspector.js';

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

/**
 * The inspector refers to objects by id, and can reach ours only from the global object. They are put there under this
 * key.
 */
const HANDOVER = 'freshet private fields';

function inspect(instance: object, ask: Ask): [string, unknown][] {
  const fields: [string, unknown][] = [];
  Reflect.set(globalThis, HANDOVER, [instance, fields]);
  try {
    const [objectId, fieldsId] = [0, 1].map(
      (i) =>
        ask<Runtime.EvaluateReturnType>('Runtime.evaluate', { expression: `globalThis['${HANDOVER}'][${i}]` }).result
          .objectId,
    );
    type Properties = { privateProperties?: { name: string; value?: Runtime.RemoteObject }[] };
    const { privateProperties = [] } = ask<Properties>('Runtime.getProperties', {
      objectId,
      ownProperties: true,
    });
    for (const { name, value } of privateProperties) {
      if (value?.type !== 'object' || value.objectId === undefined) continue;
      ask('Runtime.callFunctionOn', {
        objectId: fieldsId,
        functionDeclaration: 'function (...field) { this.push(field); }',
        arguments: [{ value: name }, { objectId: value.objectId }],
      });
    }
    return fields;
  } finally {
    Reflect.deleteProperty(globalThis, HANDOVER);
  }
}

/**
 * The private fields that hold objects, by the engine's inspector. Undefined if there may be some that
 * cannot be seen: a compiler has rewritten them, or this runtime has no inspector.
 */
export function privateFieldsOf(instance: object): [name: string, value: unknown][] | undefined {
  const { native, rewritten } = privacyOf(Object.getPrototypeOf(instance));
  if (rewritten) return undefined;
  try {
    return native ? withInspector((ask) => inspect(instance, ask)) : [];
  } catch {
    return undefined;
  }
}
