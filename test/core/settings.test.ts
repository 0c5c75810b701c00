import { expect, test } from 'vitest';
import { readWorkerSettings } from '../../lib/core/settings.ts';
import { printable } from '../../lib/core/text.ts';

const required = { table: 'fence', queueUrl: 'https://sqs.eu-west-1.amazonaws.com/123456789012/jobs.fifo' };

test('the defaults set no limit on a job', () => {
  expect(readWorkerSettings(required, {})).toEqual({
    ...required,
    queueUrl: [required.queueUrl],
    concurrency: 1,
    stopGraceMs: 30_000,
    retryDelayMs: 10_000,
    heartbeatMs: 20_000,
    pollWaitMs: 20_000,
  });
});

test('an option wins over its environment variable, and an empty variable is unset', () => {
  const environment = { IDLEFENCE_CONCURRENCY: ' 4 ', IDLEFENCE_JOB_TIMEOUT: '1h', IDLEFENCE_GROUP: '' };
  expect(readWorkerSettings({ ...required, jobTimeout: '1.5 Hours' }, environment)).toMatchObject({
    concurrency: 4,
    jobTimeoutMs: 5_400_000,
    group: undefined,
  });
});

test.each([
  [{ table: undefined }, /table \(--table, IDLEFENCE_TABLE\) is missing/],
  [{ table: 'a b' }, /IDLEFENCE_TABLE.* but is "a b"/],
  [{ queueUrl: 'jobs' }, /--queue-url.*must be the URL/],
  [{ queueUrl: 'arn:aws:sqs:us-east-1:123456789012:jobs' }, /--queue-url.*must be the URL/],
  [{ queueUrl: [] }, /--queue-url.*must name a queue/],
  [{ queueUrl: `${required.queueUrl},` }, /--queue-url.*must be the URL/],
  [{ queueUrl: [required.queueUrl, 'https://sqs.invalid/0/jobs.fifo'] }, /--queue-url.*name twice/],
  [{ queueUrl: Array.from({ length: 11 }, (_, index) => `https://sqs.invalid/0/q${index}`) }, /10 queues at most/],
  [{ queueWeights: [3, 1] }, /--queue-weights.*one weight for each queue, but has 2 for 1/],
  [{ queueWeights: '0' }, /--queue-weights.*from 1 to 1000/],
  [{ queueWeights: '3:1' }, /--queue-weights.*such as 3,1/],
  [{ concurrency: 0 }, /--concurrency.*from 1 to 1000/],
  [{ concurrency: 1.5 }, /--concurrency/],
  [{ concurrency: '4x' }, /--concurrency/],
  [{ concurrency: 1001 }, /--concurrency/],
  [{ jobTimeout: '90' }, /--job-timeout.*with a unit/],
  [{ jobTimeout: 90 }, /--job-timeout.*with a unit/],
  [{ jobTimeout: '3 fortnights' }, /--job-timeout/],
  [{ jobTimeout: '-5s' }, /--job-timeout/],
  [{ jobTimeout: `${'1'.repeat(200)}s` }, /--job-timeout/],
  [{ jobTimeout: '' }, /--job-timeout/],
  [{ pollWait: '21s' }, /--poll-wait.*from 1s to 20s/],
  [{ concurency: 2 }, /no setting "concurency"/],
])('%j is refused by name', (options, message) => {
  expect(() => readWorkerSettings({ ...required, ...options }, {})).toThrow(message);
});

test('text from outside cannot steer a terminal', () => {
  expect(printable('é\u001b[2J\u009b\r\u202e\n')).toBe('é\\u001b[2J\\u009b\\u000d\\u202e\n');
});
