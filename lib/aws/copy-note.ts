// When a worker sends a copy of a message, it adds a `CopyNote`: the original's id and its attempts so far. The note
// goes in a message attribute or in the trace header. The body never changes, so any consumer can run the copy as the
// job.
import { createHash } from 'node:crypto';
import type { CopyNote, Job, Message } from '../core/ports.ts';

const ATTRIBUTE_NAME = 'idlefence.copy';
const MAX_ATTRIBUTES = 10;
/** SQS wants a trace header to have a root. This one is for a message that had no header, and is never sampled. */
const NO_TRACE = 'Root=1-00000001-000000000000000000000001;Sampled=0';
const IN_TRACE_HEADER = /;Idlefence=([^;]*)/;
const FIELDS = /^([\w-]{1,100}):(\d{1,15}):(\d{1,9}):(\d{0,9}):(\w{0,64}):([01]):(\w+)$/;

/**
 * Ties a note to its body and queue. Another consumer may forward attributes to a different message or queue, where the
 * note must be ignored.
 */
const jobDigest = ({ body }: Job, queueName: string): string =>
  createHash('sha256').update(`${queueName}:`).update(body).digest('hex').slice(0, 12);

function encodeNote(job: Job, { id, sentAt, attempts, continuation }: CopyNote, queueName: string): string {
  const { generation, seen, overdue = false } = continuation ?? {};
  return [id, sentAt, attempts, generation, seen, Number(overdue), jobDigest(job, queueName)].join(':');
}

/** Returns undefined if the message already has as many attributes as SQS allows. */
export function withNoteInAttribute(job: Job, note: CopyNote, queueName: string): Job | undefined {
  if (Object.keys(job.attributes).length >= MAX_ATTRIBUTES) return undefined;
  return {
    ...job,
    attributes: { ...job.attributes, [ATTRIBUTE_NAME]: { type: 'String', value: encodeNote(job, note, queueName) } },
  };
}

/**
 * Adds the note to a message that has no room for an attribute. The trace header counts towards neither of SQS's
 * limits.
 */
export function withNoteInTraceHeader(job: Job, note: CopyNote, queueName: string): Job {
  return { ...job, traceHeader: `${job.traceHeader ?? NO_TRACE};Idlefence=${encodeNote(job, note, queueName)}` };
}

/** Moves the note, if there is one, out of the job, which is then as its sender wrote it. */
export function readNote(message: Message, queueName: string): Message {
  const { job } = message;
  const text = job.attributes[ATTRIBUTE_NAME]?.value ?? job.traceHeader?.match(IN_TRACE_HEADER)?.[1];
  if (typeof text !== 'string') return message;
  const { [ATTRIBUTE_NAME]: _note, ...attributes } = job.attributes;
  const header = job.traceHeader?.replace(IN_TRACE_HEADER, '');
  const plain = { ...message, job: { ...job, attributes, traceHeader: header === NO_TRACE ? undefined : header } };

  const [, id, sentAt, attempts, generation, seen, overdue, digest] = FIELDS.exec(text) ?? [];
  if (!id || digest !== jobDigest(job, queueName)) return plain;
  const continuation = generation
    ? { generation: Number(generation), seen: seen || undefined, overdue: overdue === '1' }
    : undefined;
  return { ...plain, note: { id, sentAt: Number(sentAt), attempts: Number(attempts), continuation } };
}
