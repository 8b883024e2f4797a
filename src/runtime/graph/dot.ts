// A graph in Graphviz's DOT language.

import { printable } from '../../base/errors.js';
import { Kind, kernelName } from '../../command/command.js';
import type { Graph, PlannedStep } from './graph.js';

const TITLES: Partial<Record<Kind, string>> = { [Kind.Hold]: 'host callback', [Kind.Loop]: 'while' };

function titleOf({ kind, subject }: PlannedStep): string {
  if (subject?.type === 'kernel') return kernelName(subject);
  if (subject?.type === 'collective') return subject.operation;
  if (subject?.type === 'convolution') return `convolution, ${subject.pass}`;
  if (subject?.type === 'matmul') return `matmul ${subject.m}×${subject.k}×${subject.n}`;
  return TITLES[kind] ?? Kind[kind].toLowerCase();
}

function labelOf(step: PlannedStep): string {
  const text = titleOf(step);
  return `"${printable(text).replace(/["\\]/g, '\\$&').replaceAll('&', '&amp;')}"`;
}

function linesOf(steps: readonly PlannedStep[], indent: string): string[] {
  return steps.flatMap((step) => [
    `${indent}n${step.id} [label=${labelOf(step)}${step.bodies ? ', shape=diamond' : ''}];`,
    ...step.after.map((earlier) => `${indent}n${steps[earlier].id} -> n${step.id};`),
    ...(step.bodies ?? []).flatMap((body, i) => [
      `${indent}subgraph cluster_${step.id}_${i} {`,
      `${indent}  label="${step.kind === Kind.Loop ? 'body' : `case ${i}`}";`,
      ...linesOf(body, `${indent}  `),
      `${indent}}`,
      ...body
        .filter(({ after }) => after.length === 0)
        .map(({ id }) => `${indent}n${step.id} -> n${id} [style=dashed];`),
    ]),
  ]);
}

export function toDot({ steps }: Graph): string {
  return ['digraph freshet {', '  node [shape=box];', ...linesOf(steps, '  '), '}', ''].join('\n');
}
