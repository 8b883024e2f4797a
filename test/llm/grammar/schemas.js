// Schemas that must work, each with values that its grammar must let through.

const object = (properties, more) => ({ type: 'object', properties, required: Object.keys(properties), ...more });
const closed = (properties) => object(properties, { additionalProperties: false });
const string = (more) => ({ type: 'string', ...more });

const FORMATS = {
  date: '2024-02-29',
  time: '23:59:01.5+01:00',
  'date-time': '2000-02-29T00:00:00Z',
  duration: 'P1Y2MT3S',
  email: 'a.b+c@example.org',
  hostname: 'a-b.example',
  ipv4: '10.0.255.1',
  ipv6: 'fe80::1:2',
  uri: 'https://example.org:8080/a%20b?c=d#e',
  uuid: '123e4567-e89b-42d3-a456-426614174000',
};

export const SCHEMAS = {
  'any object': [{ type: 'object' }, {}, { a: [1, -2.5, 1e-7, { 'é"': null }], b: '🚀\n\u0001' }],
  'any value': [true, 'x', 3, [[]], false],
  'what zod writes': [
    {
      $schema: 'http://json-schema.org/draft-07/schema#',
      ...closed({
        id: { type: 'integer', minimum: -9007199254740991, maximum: 9007199254740991 },
        price: { type: 'number', exclusiveMinimum: 0, description: 'In euros' },
        mail: string({
          format: 'email',
          pattern:
            "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$",
        }),
        code: string({ format: 'starts_with', pattern: '^a.*', maxLength: 4 }),
        pair: { type: 'array', items: [string(), { type: 'boolean' }], additionalItems: false, minItems: 2 },
        counts: { type: 'object', propertyNames: string({ enum: ['a', 'b'] }), additionalProperties: { type: 'null' } },
        note: { anyOf: [{ anyOf: [{ not: {} }, string()] }, { type: 'null' }] },
        shape: {
          oneOf: [
            closed({ kind: string({ const: 'dot' }) }),
            closed({ kind: { const: 'ray' }, to: { $ref: '#/properties/id' } }),
          ],
        },
      }),
    },
    {
      id: -9007199254740991,
      price: 0.01,
      mail: 'a.b@c.de',
      code: 'a"\\é',
      pair: ['', true],
      counts: { b: null },
      note: null,
      shape: { kind: 'ray', to: 7 },
    },
  ],
  'what pydantic writes': [
    {
      $defs: {
        Cat: { type: 'object', title: 'Cat', properties: { pet: string({ const: 'cat', default: 'cat' }) } },
        Dog: {
          type: 'object',
          properties: {
            pet: string({ const: 'dog', default: 'dog' }),
            pups: { type: 'array', items: { $ref: '#/$defs/Dog' }, maxItems: 2 },
          },
        },
        Size: string({ enum: ['S', 'M', 'L'], title: 'Size' }),
      },
      ...object({
        pet: { discriminator: { propertyName: 'pet' }, oneOf: [{ $ref: '#/$defs/Cat' }, { $ref: '#/$defs/Dog' }] },
        size: { $ref: '#/$defs/Size', default: 'S', description: 'A size' },
        old: { allOf: [{ $ref: '#/$defs/Size' }] },
        cost: { anyOf: [{ type: 'number' }, string({ pattern: '^(?!^[-+.]*$)[+-]?0*\\d*\\.?\\d*$' })] },
        point: { type: 'array', prefixItems: [{ type: 'integer' }, { type: 'integer' }], minItems: 2, maxItems: 2 },
      }),
    },
    { pet: { pet: 'dog', pups: [{}, { pups: [] }] }, size: 'M', old: 'L', cost: '-1.5', point: [0, -1] },
  ],
  'keywords beside a reference, a union and a list': [
    {
      definitions: { 'a/b': { type: 'integer', minimum: 5 } },
      ...object({
        a: { $ref: '#/definitions/a~1b', maximum: 7 },
        b: { maxLength: 2, anyOf: [string({ minLength: 1 }), { type: 'null' }] },
        c: { type: 'string', enum: ['x', 'long', 3], maxLength: 1 },
        d: {
          allOf: [object({ x: { type: 'number' } }), object({ x: { type: 'integer' }, y: { const: [1, { z: 2 }] } })],
        },
      }),
    },
    { a: 7, b: 'é🚀', c: 'x', d: { x: 3, y: [1, { z: 2 }] } },
  ],
  'names that need escapes': [
    closed({ 'a"b\\': { const: '"\n' }, '日本\t': { type: 'null' }, '': true }),
    { 'a"b\\': '"\n', '日本\t': null, '': 1 },
  ],
  'other properties, which never repeat a described name': [
    {
      properties: { a: { type: 'null' } },
      required: ['b'],
      propertyNames: { pattern: '^[a-c]$' },
      additionalProperties: { type: 'boolean' },
      maxProperties: 3,
    },
    { a: null, b: true, c: false },
  ],
  'counts of properties': [
    { properties: { a: { const: 1 }, b: { const: 2 }, c: { const: 3 } }, minProperties: 2, maxProperties: 2 },
    { a: 1, c: 3 },
  ],
  'a branch that is impossible': [
    {
      anyOf: [
        object({ a: { type: 'integer', minimum: 0.2, maximum: 0.8 } }),
        object({ b: { $ref: '#/anyOf/1' } }),
        object({ c: { type: 'null' } }),
      ],
    },
    { c: null },
  ],
  'long limits on strings': [
    {
      type: 'array',
      prefixItems: [string({ minLength: 2, maxLength: 12 }), string({ maxLength: 20 }), string()],
      items: false,
    },
    ['é\n🚀"4567890\\', 'x'.repeat(20), 'y'.repeat(30)],
  ],
  formats: [closed(Object.fromEntries(Object.keys(FORMATS).map((format) => [format, string({ format })]))), FORMATS],
};
