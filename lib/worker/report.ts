import * as v from 'valibot';
import { type Duration, durationSchema } from '../core/duration.ts';
import { labelsSchema, labelValue } from '../core/labels.ts';

/** What a job can say while it runs. It helps the policy choose, and nothing breaks without it. */
export interface Report {
  /** The share that is done, from 0 to 1. */
  readonly progress?: number;
  /** The job's own estimate of the time that it still needs. It wins over a `progress` in the same report. */
  readonly remaining?: Duration;
  /** Labels for `keep` and `prefer` rules. They outlast the job, until they are set to `null` or the worker stops. */
  readonly labels?: Readonly<Record<string, string | null>>;
}

export interface ParsedReport extends Omit<Report, 'remaining'> {
  readonly remaining?: number;
}

const SHARE = 'must be a number from 0 to 1';
const schema = v.strictObject(
  {
    progress: v.optional(v.pipe(v.number(SHARE), v.minValue(0, SHARE), v.maxValue(1, SHARE))),
    remaining: v.optional(durationSchema('0s', '365d')),
    labels: v.optional(labelsSchema(v.nullable(labelValue))),
  },
  'must be an object with progress, remaining or labels',
);

/** Returns the parsed report, or a sentence that says what is wrong with it. */
export function parseReport(given: unknown): ParsedReport | string {
  const result = v.safeParse(schema, given, { abortEarly: true });
  if (result.success) return result.output;
  const [issue] = result.issues;
  const field = issue.expected === 'never' ? undefined : issue.path?.[0].key;
  return `${field ? `The report's ${field}` : 'A report'} ${issue.message}, but has ${issue.received}.`;
}
