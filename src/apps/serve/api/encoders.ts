// POST /v1/embeddings, and POST /v1/rerank as Cohere, Jina and vLLM have it.

import { randomUUID } from 'node:crypto';
import { blameRequest } from '../errors.js';
import { LazyList } from '../http/reply.js';
import type { Call } from './call.js';
import { Fields, isString, readInputs } from './fields.js';

/** OpenAI's limit. */
const MOST_INPUTS = 2048;

const usageOf = (tokens: number) => ({ prompt_tokens: tokens, total_tokens: tokens });

export async function embed({ model, name, body, signal, reply }: Call): Promise<void> {
  const inputs = readInputs(body, 'input', MOST_INPUTS, model.config.vocabulary);
  const dimensions = body.integer('dimensions', 1);
  const format = body.oneOf('encoding_format', ['float', 'base64']);
  body.ignore('user');
  body.refuseOthers();
  const run = async () => model.embed(inputs, { signal, dimensions });
  const { embeddings, promptTokens } = await run().catch(blameRequest);
  const data = new LazyList(embeddings, (values, index) => ({
    object: 'embedding',
    index,
    embedding:
      format === 'base64'
        ? Buffer.from(values.buffer, values.byteOffset, values.byteLength).toString('base64')
        : Array.from(values),
  }));
  await reply.json({ object: 'list', data, model: name, usage: usageOf(promptTokens) });
}

export async function rerank({ model, name, body, signal, reply }: Call): Promise<void> {
  const query = body.string('query') ?? body.missing('query');
  const documents = (body.list('documents', 1, MOST_INPUTS) ?? body.missing('documents')).map((item, at) => {
    if (isString(item)) return item;
    const document = new Fields(item, `documents[${at}]`);
    return document.string('text') ?? document.missing('text');
  });
  // As in vLLM, 0 means all of them.
  const count = body.integer('top_n', 0) || documents.length;
  const withDocuments = body.boolean('return_documents') ?? true;
  body.ignore('user');
  body.refuseOthers();
  const run = async () => model.rerank(query, documents, { signal });
  const { scores, promptTokens } = await run().catch(blameRequest);
  const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, count);
  const results = new LazyList(best, (index) => ({
    index,
    relevance_score: scores[index],
    document: withDocuments ? { text: documents[index] } : undefined,
  }));
  await reply.json({ id: `rerank-${randomUUID()}`, model: name, results, usage: usageOf(promptTokens) });
}
