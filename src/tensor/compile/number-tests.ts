// Reads a function's source to see what it does with a number argument. While tracing, that number is a tensor, and
// JavaScript does not let an object intercept `if`, `!`, `||`, `===`, `switch` or `typeof`.

import { type AnyNode, type Function as FunctionNode, type Pattern, parseExpressionAt } from 'acorn';
import { getOrInsert, memoiseWeakly } from '../../base/containers/memoise.js';

/**
 * The values for which one of the function's tests gives a different answer for the number than for its placeholder
 * tensor.
 */
export class NumberTests {
  /** Whether that may be so for any value. */
  all = false;
  readonly values = new Set<number>();
  /** Whether the number escapes to code that the source does not show, such as a helper. */
  escapes = false;

  decides(value: number): boolean {
    return this.all || this.values.has(value);
  }

  /** Takes on the tests of a function that the number is passed to. Gives whether any is new. */
  absorb({ all, values }: NumberTests): boolean {
    const [wasAll, { size }] = [this.all, this.values];
    this.all ||= all;
    for (const value of values) this.values.add(value);
    return this.all !== wasAll || this.values.size > size;
  }
}

/** Keys that lead from a value to the number. With none, the value is the number. */
type Route = readonly string[];
/** A key that the text does not show. */
const ANY = '*';
const LONGEST_ROUTE = 8;

/** Tensor methods whose first argument is an operand. */
const OPERATORS = new Set(
  'add sub mul div pow mod maximum minimum atan2 eq ne lt le gt ge and or xor assign'.split(' '),
);
/**
 * Built-in functions and methods that inspect a value without converting it, so that a tensor gets no chance to throw.
 */
const INSPECTING = new Set('isInteger isSafeInteger isFinite isNaN is includes indexOf lastIndexOf has get'.split(' '));

/** Methods of arrays that compare each element with their first argument. */
const SEARCHING = new Set(['includes', 'indexOf', 'lastIndexOf']);
/** Methods of arrays that call a function for each element, and which of its parameters gets the element. */
const ITERATING = new Map([
  ...'map flatMap forEach filter some every find findIndex findLast findLastIndex'
    .split(' ')
    .map((name) => [name, '0'] as const),
  ['reduce', '1'],
  ['reduceRight', '1'],
]);

const isNode = (value: unknown): value is AnyNode => typeof (value as AnyNode | null)?.type === 'string';
const childrenOf = (node: AnyNode): AnyNode[] => Object.values(node).flat().filter(isNode);
const isNumber = (routes: readonly Route[]): boolean => routes.some((route) => route.length === 0);
const under = (key: string, routes: readonly Route[]): Route[] => routes.map((route) => [key, ...route]);
const through = (key: string, routes: readonly Route[]): Route[] =>
  routes
    .filter(([first]) => first !== undefined && (first === key || first === ANY || key === ANY))
    .map((route) => route.slice(1));
/** Treats the routes as elements of an array whose indices are no longer known. */
const shuffled = (routes: readonly Route[]): Route[] => under(ANY, through(ANY, routes));

function keyOf(key: AnyNode, computed: boolean): string {
  if (key.type === 'Literal') return String(key.value);
  return key.type === 'Identifier' && !computed ? key.name : ANY;
}

/** The value of an expression that is plainly a constant. */
function constantOf(node: AnyNode): { value: unknown } | undefined {
  if (node.type === 'Literal') return { value: node.value };
  if (node.type === 'Identifier')
    return new Map([
      ['undefined', { value: undefined }],
      ['NaN', { value: Number.NaN }],
      ['Infinity', { value: Infinity }],
    ]).get(node.name);
  if (node.type !== 'UnaryExpression') return undefined;
  if (node.operator === 'void') return { value: undefined };
  const inner = node.operator === '-' ? constantOf(node.argument) : undefined;
  return typeof inner?.value === 'number' ? { value: -inner.value } : undefined;
}

function namesIn(pattern: AnyNode): string[] {
  if (pattern.type === 'Identifier') return [pattern.name];
  if (pattern.type === 'AssignmentPattern') return namesIn(pattern.left);
  return (pattern.type === 'Property' ? [pattern.value] : childrenOf(pattern)).flatMap(namesIn);
}

/** The names that exist only inside this node. */
function declaredIn(node: AnyNode): string[] {
  if ('params' in node) return node.params.flatMap(namesIn);
  if (node.type === 'CatchClause') return node.param ? namesIn(node.param) : [];
  const statements = node.type === 'SwitchStatement' ? node.cases.flatMap(childrenOf) : childrenOf(node);
  return statements.flatMap((one) => {
    if (one.type === 'FunctionDeclaration') return one.id ? [one.id.name] : [];
    return one.type === 'VariableDeclaration' ? one.declarations.flatMap(({ id }) => namesIn(id)) : [];
  });
}

const isFunction = (node: AnyNode | null | undefined): node is FunctionNode & AnyNode => !!node && 'params' in node;

const SCOPED = /Function|^(Block|For|ForIn|ForOf|Switch)Statement$|^CatchClause$/;

/** Follows the number through variables, in any order of statements. Whatever it does not understand is an escape. */
class Search {
  readonly tests = new NumberTests();
  readonly #variables = new Map<AnyNode, Map<string, Route[]>>();
  /** The scopes around the node in hand, outermost first. */
  readonly #open: Map<string, Route[]>[] = [];
  /** The functions that the text declares, by the variable that holds each. */
  readonly #functions = new Map<Route[], FunctionNode & AnyNode>();
  /** What each function in the text is called with, as routes from its list of arguments. */
  readonly #given = new Map<AnyNode, Route[]>();
  #grew = false;

  constructor(root: FunctionNode, route: Route) {
    do {
      this.#grew = false;
      this.#inScope(root as AnyNode, () => {
        this.#bindList(root.params, [route]);
        this.#visit(root.body);
      });
    } while (this.#grew);
  }

  #inScope(node: AnyNode, body: () => void): void {
    this.#open.push(getOrInsert(this.#variables, node, () => new Map(declaredIn(node).map((name) => [name, []]))));
    body();
    this.#open.pop();
  }

  #variable(name: string): Route[] | undefined {
    return this.#open.findLast((scope) => scope.has(name))?.get(name);
  }

  #escape(routes: readonly Route[]): void {
    this.tests.escapes ||= routes.length > 0;
  }

  #testTruth(routes: readonly Route[]): void {
    if (isNumber(routes)) this.tests.values.add(0).add(Number.NaN);
  }

  #compare(routes: readonly Route[], other: AnyNode): void {
    if (!isNumber(routes)) return;
    const constant = constantOf(other);
    if (constant === undefined) this.tests.all = true;
    else if (typeof constant.value === 'number') this.tests.values.add(constant.value);
  }

  #bindList(patterns: readonly (Pattern | null)[], routes: readonly Route[]): void {
    for (const [i, pattern] of patterns.entries()) {
      if (pattern?.type !== 'RestElement') {
        if (pattern) this.#bind(pattern, through(String(i), routes));
        continue;
      }
      const later = routes.filter(([first]) => first === ANY || Number(first) >= i);
      this.#bind(
        pattern.argument,
        later.map(([first, ...rest]) => [first === ANY ? ANY : String(Number(first) - i), ...rest]),
      );
    }
  }

  #bind(pattern: Pattern, routes: readonly Route[]): void {
    if (pattern.type === 'ArrayPattern') {
      this.#bindList(pattern.elements, routes);
    } else if (pattern.type === 'ObjectPattern') {
      for (const part of pattern.properties) {
        if (part.type === 'RestElement') this.#bind(part.argument, routes);
        else this.#bind(part.value, through(this.#key(part.key, part.computed), routes));
      }
    } else if (pattern.type === 'AssignmentPattern') {
      this.#bind(pattern.left, [...routes, ...this.#visit(pattern.right)]);
    } else {
      const known = pattern.type === 'Identifier' ? this.#variable(pattern.name) : void this.#visit(pattern);
      this.#add(known, routes);
    }
  }

  #add(known: Route[] | undefined, routes: readonly Route[]): void {
    for (const route of routes) {
      if (known === undefined || route.length > LONGEST_ROUTE || known.length > 64) this.#escape([route]);
      else if (!known.some((one) => one.length === route.length && one.every((key, i) => key === route[i]))) {
        known.push(route);
        this.#grew = true;
      }
    }
  }

  #declare(id: AnyNode | null | undefined, value: AnyNode | null | undefined): void {
    const variable = id?.type === 'Identifier' ? this.#variable(id.name) : undefined;
    if (variable === undefined || !isFunction(value) || this.#functions.has(variable)) return;
    this.#functions.set(variable, value);
    this.#grew = true;
  }

  /** Follows arguments into a function whose text is in sight. */
  #pass(callee: AnyNode | undefined, routes: readonly Route[]): void {
    const variable = callee?.type === 'Identifier' ? this.#variable(callee.name) : undefined;
    const fn = variable ? this.#functions.get(variable) : callee;
    if (!isFunction(fn)) return;
    if (!this.#given.has(fn)) this.#given.set(fn, []);
    this.#add(this.#given.get(fn), routes);
  }

  #key(key: AnyNode, computed: boolean): string {
    if (computed && isNumber(this.#visit(key))) this.tests.all = true;
    return keyOf(key, computed);
  }

  #call({ callee, arguments: args }: Extract<AnyNode, { type: 'CallExpression' }>): Route[] {
    const method = callee.type === 'MemberExpression' ? this.#key(callee.property, callee.computed) : '';
    const receiver = this.#visit(callee.type === 'MemberExpression' ? callee.object : callee);
    // A method called on the number itself is a tensor method. A method of an object that holds the number could do
    // anything with it.
    this.#escape(receiver.filter((route) => route.length > 0));
    const elements = through(ANY, receiver);
    if (SEARCHING.has(method) && args.length > 0) this.#compare(elements, args[0]);
    const place = ITERATING.get(method);
    if (place) this.#pass(args[0], under(place, elements));
    const given = args.map((arg) => this.#visit(arg));
    const spreads = args.some(({ type }) => type === 'SpreadElement');
    for (const [i, routes] of given.entries()) {
      this.#pass(callee, args[i].type === 'SpreadElement' ? routes : under(spreads ? ANY : String(i), routes));
      if (INSPECTING.has(method) && isNumber(routes)) this.tests.all = true;
      const isOperand = OPERATORS.has(method) && args.length === 1;
      const isForKernel = method === 'launch' && args.length === 3 && i > 0;
      if (!isForKernel) this.#escape(isOperand ? routes.filter((route) => route.length > 0) : routes);
    }
    const ofObject =
      callee.type === 'MemberExpression' && callee.object.type === 'Identifier' && callee.object.name === 'Object';
    const values = ofObject ? through(ANY, given[0] ?? []) : [];
    if (method === 'entries') return under(ANY, under('1', values));
    return method === 'values' ? under(ANY, values) : [];
  }

  #binary({ operator, left, right }: Extract<AnyNode, { type: 'BinaryExpression' }>): void {
    const isEquality = /^[!=]==?$/.test(operator);
    for (const [side, other] of [
      [left, right],
      [right, left],
    ]) {
      if (isEquality && side.type === 'UnaryExpression' && side.operator === 'typeof') {
        const type = constantOf(other)?.value ?? 'number';
        const routes = this.#visit(side.argument);
        if (isNumber(routes) && (type === 'number' || type === 'object')) this.tests.all = true;
        continue;
      }
      // Arithmetic and `<` convert the tensor, which throws.
      const routes = this.#visit(side);
      if (isEquality) this.#compare(routes, other);
    }
  }

  /** Gives the routes to the number from an expression's value. */
  #visit(node: AnyNode): Route[] {
    if (!SCOPED.test(node.type)) return this.#visitInScope(node);
    this.#inScope(node, () => this.#visitInScope(node));
    return [];
  }

  #visitInScope(node: AnyNode): Route[] {
    switch (node.type) {
      case 'Identifier':
        if (node.name === 'arguments' || node.name === 'eval') this.tests.escapes = true;
        return this.#variable(node.name) ?? [];
      case 'MemberExpression':
        return through(this.#key(node.property, node.computed), this.#visit(node.object));
      case 'ChainExpression':
        return this.#visit(node.expression);
      case 'SpreadElement':
        return shuffled(this.#visit(node.argument));
      case 'ArrayExpression': {
        const spreads = node.elements.some((one) => one?.type === 'SpreadElement');
        return node.elements.flatMap((one, i) =>
          one?.type === 'SpreadElement'
            ? this.#visit(one)
            : under(spreads ? ANY : String(i), one ? this.#visit(one) : []),
        );
      }
      case 'ObjectExpression':
        return node.properties.flatMap((one) =>
          one.type === 'SpreadElement'
            ? this.#visit(one.argument)
            : under(this.#key(one.key, one.computed), this.#visit(one.value)),
        );
      case 'SequenceExpression':
        return node.expressions.map((one) => this.#visit(one)).at(-1) as Route[];
      case 'ConditionalExpression':
        this.#testTruth(this.#visit(node.test));
        return [...this.#visit(node.consequent), ...this.#visit(node.alternate)];
      case 'LogicalExpression': {
        const left = this.#visit(node.left);
        if (node.operator !== '??') this.#testTruth(left);
        return [...left, ...this.#visit(node.right)];
      }
      case 'AssignmentExpression': {
        const isLogical = ['||=', '&&=', '??='].includes(node.operator);
        const before = isLogical ? this.#visit(node.left) : [];
        if (node.operator !== '??=') this.#testTruth(before);
        const routes = this.#visit(node.right);
        this.#bind(node.left, routes);
        return [...before, ...routes];
      }
      case 'VariableDeclaration':
        for (const { id, init } of node.declarations) {
          const routes = init ? this.#visit(init) : [];
          this.#bind(id, routes);
          this.#declare(id, init);
          // A `var` outlives the block in which this search declares it, so it counts as an escape.
          if (node.kind === 'var') this.#escape(routes);
        }
        break;
      case 'ForOfStatement': {
        const target = node.left.type === 'VariableDeclaration' ? node.left.declarations[0].id : node.left;
        const routes = this.#visit(node.right);
        this.#bind(target, through(ANY, routes));
        // A map gives pairs, and not its values.
        this.#escape(routes);
        this.#visit(node.body);
        break;
      }
      case 'UnaryExpression': {
        const routes = this.#visit(node.argument);
        if (node.operator === '!') this.#testTruth(routes);
        if (node.operator === 'typeof' && isNumber(routes)) this.tests.all = true;
        break;
      }
      case 'BinaryExpression':
        this.#binary(node);
        break;
      case 'CallExpression':
        return this.#call(node);
      case 'SwitchStatement': {
        const routes = this.#visit(node.discriminant);
        for (const { test, consequent } of node.cases) {
          if (test) this.#compare(routes, test);
          if (test) this.#compare(this.#visit(test), node.discriminant);
          for (const statement of consequent) this.#visit(statement);
        }
        break;
      }
      case 'IfStatement':
      case 'WhileStatement':
      case 'DoWhileStatement':
      case 'ForStatement':
        for (const child of childrenOf(node)) {
          const routes = this.#visit(child);
          if (child === node.test) this.#testTruth(routes);
        }
        break;
      case 'ArrowFunctionExpression':
      case 'FunctionExpression':
      case 'FunctionDeclaration':
        if (node.type === 'FunctionDeclaration') this.#declare(node.id, node);
        this.#bindList(node.params, this.#given.get(node) ?? []);
        this.#escape(this.#visit(node.body));
        break;
      case 'ExpressionStatement':
        this.#visit(node.expression);
        break;
      default:
        for (const child of childrenOf(node)) this.#escape(this.#visit(child));
    }
    return [];
  }
}

/** Returns undefined if the function has no source text, as with a bound function. */
const parse = memoiseWeakly((fn: object): FunctionNode | undefined => {
  const text = Function.prototype.toString.call(fn);
  const options = {
    ecmaVersion: 'latest',
    allowImportExportEverywhere: true,
    allowSuperOutsideMethod: true,
    checkPrivateFields: false,
  } as const;
  // A method's text is an expression only inside an object.
  for (const wrapped of [`({ key: ${text}\n})`, `({ ${text}\n})`]) {
    try {
      const object = parseExpressionAt(wrapped, 0, options);
      const [property] = object.type === 'ObjectExpression' ? object.properties : [];
      if (property?.type === 'Property' && 'params' in property.value) return property.value;
    } catch {
      // The other wrapping may do.
    }
  }
  return undefined;
});

/** `path` is the argument's position, and then the keys down to the number. */
export function testsOf(fn: object, path: readonly unknown[]): NumberTests {
  const root = parse(fn);
  if (root === undefined) return Object.assign(new NumberTests(), { escapes: true });
  return new Search(
    root,
    path.map((key) => (Object(key) === key ? ANY : String(key))),
  ).tests;
}
