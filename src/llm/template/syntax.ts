// Parses a chat template with @huggingface/jinja, which exports no types for the nodes of its tree.

import { parse, tokenize } from '@huggingface/jinja';

export interface Identifier {
  readonly type: 'Identifier';
  readonly value: string;
}

export interface Call {
  readonly type: 'CallExpression';
  readonly callee: Expression;
  readonly args: readonly Argument[];
}

export interface Keyword {
  readonly type: 'KeywordArgumentExpression';
  readonly key: Identifier;
  readonly value: Expression;
}

export interface Binary {
  readonly type: 'BinaryExpression';
  readonly operator: { readonly value: string };
  readonly left: Expression;
  readonly right: Expression;
}

export type Argument =
  | Expression
  | Keyword
  | { type: 'SpreadExpression'; argument: Expression }
  | { type: 'KeywordSpreadExpression'; argument: Expression };
export type Parameter = Identifier | Keyword;

export type Expression =
  | Identifier
  | Call
  | Binary
  | { type: 'StringLiteral'; value: string }
  | { type: 'IntegerLiteral' | 'FloatLiteral'; value: number }
  | { type: 'ArrayLiteral' | 'TupleLiteral'; value: Expression[] }
  | { type: 'ObjectLiteral'; value: Map<Expression, Expression> }
  | { type: 'MemberExpression'; object: Expression; property: Expression | Slice; computed: boolean }
  | { type: 'UnaryExpression'; operator: { value: string }; argument: Expression }
  | { type: 'FilterExpression'; operand: Expression; filter: Identifier | Call }
  | { type: 'TestExpression'; operand: Expression; negate: boolean; test: Identifier }
  | { type: 'SelectExpression'; lhs: Expression; test: Expression }
  | { type: 'Ternary'; condition: Expression; trueExpr: Expression; falseExpr: Expression };

interface Slice {
  readonly type: 'SliceExpression';
  readonly start?: Expression;
  readonly stop?: Expression;
  readonly step?: Expression;
}

export interface For {
  readonly type: 'For';
  readonly loopvar: Expression;
  readonly iterable: Expression;
  readonly body: Block;
  readonly defaultBlock: Block;
}

export type Block = readonly (
  | Expression
  | For
  | { type: 'If'; test: Expression; body: Block; alternate: Block }
  | { type: 'Set'; assignee: Expression; value: Expression | null; body: Block }
  | { type: 'Macro'; name: Identifier; args: Parameter[]; body: Block }
  | { type: 'CallStatement'; call: Call; callerArgs: Parameter[] | null; body: Block }
  | { type: 'FilterStatement'; filter: Identifier | Call; body: Block }
  | { type: 'Break' }
  | { type: 'Continue' }
  | { type: 'Comment' }
)[];

type Token = ReturnType<typeof tokenize>[number];

const isWord = (token: Token | undefined, words: RegExp): boolean =>
  token?.type === 'Identifier' && words.test(token.value);
const TAKES_ARGUMENT = /^(divisibleby|sameas|in|eq|equalto|ne|[lg][te]|lessthan|greaterthan)$/;

/** The parser has no tests with an argument, so `x is not eq 1` becomes a filter whose name is "is not eq". */
function testsAsFilters(tokens: Token[]): Token[] {
  for (let at = 0; at < tokens.length; at++) {
    const words = isWord(tokens[at + 1], /^not$/) ? 3 : 2;
    if (!isWord(tokens[at], /^is$/) || !isWord(tokens[at + words - 1], TAKES_ARGUMENT)) continue;
    const name = tokens
      .slice(at, at + words)
      .map(({ value }) => value)
      .join(' ');
    tokens.splice(at, words, { type: 'Pipe', value: '|' }, { type: 'Identifier', value: name });
    if (tokens[at + 2]?.type === 'OpenParen') continue;
    let [end, depth] = [at + 2, 0];
    do depth += /^Open/.test(tokens[end]?.type) ? 1 : /^Close/.test(tokens[end]?.type) ? -1 : 0;
    while (
      ++end < tokens.length &&
      (depth > 0 || tokens[end - 1].type === 'Dot' || /^(Dot|OpenSquare)/.test(tokens[end].type))
    );
    tokens.splice(end, 0, { type: 'CloseParen', value: ')' });
    tokens.splice(at + 2, 0, { type: 'OpenParen', value: '(' });
  }
  return tokens;
}

/** With the settings of transformers. Jinja reads any line ending as a newline. */
export function parseTemplate(source: string): Block {
  const tokens = tokenize(source.replace(/\r\n?/g, '\n'), { lstrip_blocks: true, trim_blocks: true });
  return parse(testsAsFilters(tokens)).body as Block;
}
