// What an operator is written against: one node of the graph, with its inputs and attributes.

import type { DType } from '../base/dtype.js';
import { type Count, Length } from '../base/length.js';
import type { Device, Random, Tensor } from '../index.js';
import type { Attribute, ConstantName, NodeProto } from './graph.js';
import type { Weights } from './run/weights.js';
import { Known, Sequence, type Value } from './values.js';

export type { NodeProto };

/**
 * Computes a node's output, or an array of its outputs. It runs in a scope, eagerly or in a trace, and writes to no input.
 * `check` gives the reason, if there is one, to refuse a node when the model is loaded.
 */
export interface Operator {
  (node: Node): Value | undefined | readonly (Value | undefined)[];
  check?(node: NodeProto): string | undefined;
}

/** What a node needs from the run that it is part of. */
export interface Context {
  readonly weights: Weights;
  valueOf(name: string): Value;
  /** Throws, to be called again once the tensor has been read. It is the value of that name, if one is given. */
  read(tensor: Tensor, name?: string): Known;
}

export class Node {
  readonly proto: NodeProto;
  readonly #context: Context;

  constructor(proto: NodeProto, context: Context) {
    this.proto = proto;
    this.#context = context;
  }

  get name(): string {
    return this.proto.name;
  }

  get type(): string {
    return this.proto.type;
  }

  get opset(): number {
    return this.proto.opset;
  }

  get device(): Device {
    return this.#context.weights.device;
  }

  get precision(): 'tf32' | undefined {
    return this.#context.weights.precision;
  }

  get random(): Random {
    return this.#context.weights.random;
  }

  get inputCount(): number {
    return this.proto.inputs.length;
  }

  get outputCount(): number {
    return this.proto.outputs.length;
  }

  wants(output: number): boolean {
    return Boolean(this.proto.outputs[output]);
  }

  has(input: number): boolean {
    return Boolean(this.proto.inputs[input]);
  }

  value(input: number): Value {
    if (!this.has(input)) throw new TypeError(`It lacks input ${input}.`);
    return this.#context.valueOf(this.proto.inputs[input]);
  }

  tensor(input: number): Tensor {
    return this.toTensor(this.#array(input));
  }

  optional(input: number): Tensor | undefined {
    return this.has(input) ? this.tensor(input) : undefined;
  }

  tensors(from = 0): Tensor[] {
    return this.proto.inputs.slice(from).map((_, i) => this.tensor(from + i));
  }

  toTensor(value: Tensor | Known): Tensor {
    return this.#context.weights.tensorOf(value);
  }

  sequence(input: number): Sequence {
    const value = this.value(input);
    if (value instanceof Sequence) return value;
    throw new TypeError(`Input ${input} must be a sequence.`);
  }

  dtype(input: number): DType {
    return this.#array(input).dtype;
  }

  lengths(input: number): readonly Length[] {
    return this.#array(input).lengths;
  }

  /** The input, if the host has it without a read. */
  known(input: number): Known | undefined {
    const value = this.has(input) ? this.value(input) : undefined;
    return value instanceof Known ? value : undefined;
  }

  /** The input's elements on the host, where those that follow a varying length stay symbolic. It may cost a read. */
  counts(input: number): Count[] {
    const value = this.#array(input);
    return countsOf(value instanceof Known ? value : this.#context.read(value, this.proto.inputs[input]));
  }

  /** As `counts`, but it pins any length that varies. */
  numbers(input: number): number[] {
    return this.counts(input).map(Number);
  }

  number(input: number): number {
    const numbers = this.numbers(input);
    if (numbers.length === 1) return numbers[0];
    throw new RangeError(`Input ${input} must have one element, but has ${numbers.length}.`);
  }

  /** The elements of a tensor that the operator has made. It throws, and the operator runs again once they have been read. */
  readCounts(tensor: Tensor): Count[] {
    return countsOf(this.#context.read(tensor));
  }

  read(tensor: Tensor): number[] {
    return this.readCounts(tensor).map(Number);
  }

  /** If these inputs are all constants, `make` runs once for the model, outside its graphs. */
  once<T extends object>(key: string, inputs: readonly number[], make: () => T): T {
    const isFixed = inputs.every((input) => !this.has(input) || this.isConstant(input));
    return isFixed ? this.#context.weights.once(this.proto, key, make) : make();
  }

  isConstant(input: number): boolean {
    return this.#context.weights.has(this.proto.inputs[input]);
  }

  /** 4 or 2 for a constant of integers that the file packs several to a byte. Its dtype is then i8 or u8. */
  packedBits(input: number): number | undefined {
    return this.#context.weights.packedBits.get(this.proto.inputs[input]);
  }

  hasAttribute(name: string): boolean {
    return this.proto.attributes.has(name);
  }

  int(name: string, fallback?: number): number {
    return this.#attribute(name, fallback, 'a number', (value) => typeof value === 'number');
  }

  float(name: string, fallback?: number): number {
    return this.int(name, fallback);
  }

  string(name: string, fallback?: string): string {
    return this.#attribute(name, fallback, 'a string', (value) => typeof value === 'string');
  }

  ints(name: string, fallback?: readonly number[]): number[] {
    return [...this.#attribute(name, fallback, 'a list of numbers', isListOf('number'))];
  }

  floats(name: string, fallback?: readonly number[]): number[] {
    return this.ints(name, fallback);
  }

  strings(name: string, fallback?: readonly string[]): string[] {
    return [...this.#attribute(name, fallback, 'a list of strings', isListOf('string'))];
  }

  /** An attribute that is a tensor. */
  constant(name: string): Tensor | Known | undefined {
    if (!this.hasAttribute(name)) return undefined;
    const isTensor = (value: Attribute): boolean => (value as ConstantName).constant !== undefined;
    return this.#context.valueOf(
      this.#attribute<ConstantName>(name, undefined, 'a tensor', isTensor).constant,
    ) as Known;
  }

  #attribute<T>(name: string, fallback: T | undefined, kind: string, suits: (value: Attribute) => boolean): T {
    const value = this.proto.attributes.get(name);
    if (value === undefined && fallback !== undefined) return fallback;
    if (value === undefined) throw new TypeError(`It lacks the attribute ${name}.`);
    if (!suits(value)) throw new TypeError(`Its attribute ${name} must be ${kind}.`);
    return value as T;
  }

  #array(input: number): Tensor | Known {
    const value = this.value(input);
    if (value === null || value instanceof Sequence)
      throw new TypeError(`Input ${input} must be a tensor, but is ${value ? 'a sequence' : 'an empty optional'}.`);
    return value;
  }
}

const isListOf =
  (type: string) =>
  (value: Attribute): boolean =>
    Array.isArray(value) && value.every((item) => typeof item === type);

const countsOf = ({ elements }: Known): Count[] => elements.map((one) => (one instanceof Length ? one : Number(one)));
