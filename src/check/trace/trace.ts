// The shapes of a trace, version 1, and the error for one that breaks them.

/** A buffer's name stands for all of it. */
export type Range = string | { readonly buffer: string; readonly offset: number; readonly bytes: number };

export type Memory = 'device' | 'pinned' | 'pageable';

export interface StreamDeclaration {
  readonly kind: 'nonblocking' | 'blocking';
  readonly device?: number;
}

export type Op = Readonly<
  { at?: string; name?: string } & (
    | { op: 'alloc'; buffer: string; bytes: number; memory?: Memory; device?: number; stream?: string }
    | { op: 'free'; buffer: string; stream?: string }
    | {
        op: 'kernel';
        stream: string;
        reads?: readonly Range[];
        writes?: readonly Range[];
        accumulates?: readonly Range[];
      }
    | { op: 'memset'; stream: string; to: Range }
    | { op: 'copy'; stream: string; from: Range; to: Range; sync?: boolean }
    | { op: 'record'; stream: string; event: string }
    | { op: 'wait'; stream: string; event: string }
    | { op: 'sync'; stream?: string; event?: string; device?: number }
    | { op: 'host'; reads?: readonly Range[]; writes?: readonly Range[] }
    | { op: 'begin-capture'; stream: string; graph: string }
    | { op: 'end-capture'; stream: string }
    | { op: 'launch-graph'; stream: string; graph: string }
  )
>;

/** A trace is malformed or too large. `op` and `field` say where, when the fault has a place. */
export class TraceError extends Error {
  override readonly name: string = 'TraceError';
  readonly op: number | undefined;
  readonly field: string | undefined;

  constructor(problem: string, field?: string, op?: number) {
    const place = [op === undefined ? '' : `op ${op}`, field === undefined ? '' : `field "${field}"`].filter(Boolean);
    super(place.length > 0 ? `${place.join(', ')}: ${problem}` : problem);
    this.op = op;
    this.field = field;
  }
}
