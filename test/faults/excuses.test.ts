import { describe, expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { whyAborted, whyRunAgain } from './excuses.ts';

const now = 13 * HOUR;
const receiptWith = (more, process) => ({
  job: { queue: 'jobs' },
  runs: [{ outcome: 'running' }],
  receiver: { process: { pauses: [], ...process } },
  receivedAt: HOUR,
  hiddenUntil: now,
  copies: 0,
  duplicates: 0,
  ...more,
});

describe('an abort is excused only if its cause is true', () => {
  const excuse = (why, { plan, ...facts }) =>
    whyAborted(
      { why, receipt: receiptWith(), now, startedAt: now - MINUTE, ...facts },
      { worker: {}, queues: { jobs: {} }, ...plan },
    );
  const fifo = { queues: { jobs: { fifo: true } } };

  test.each([
    ['stopped', { toldToAbort: true }, { spotInMs: 0 }],
    ['interrupted', { spotInMs: 30 * SECOND }, { toldToAbort: true }],
    ['interrupted', { spotInMs: 0 }, { spotInMs: 31 * SECOND }],
    ['timeout', { plan: { worker: { jobTimeoutMs: MINUTE } } }, { plan: { worker: { jobTimeoutMs: MINUTE + 1 } } }],
    ['too-long', { plan: fifo }, {}],
    ['too-long', { plan: fifo }, { plan: fifo, receipt: receiptWith({ receivedAt: 2 * HOUR }) }],
    [
      'message-lost',
      { receipt: receiptWith({ over: true, troubledAt: now }) },
      { receipt: receiptWith({ over: true }) },
    ],
    ['message-lost', { hasRival: true }, { receipt: receiptWith({ troubledAt: now }) }],
  ])('%s (case %#)', (why, truly, falsely) => {
    expect(excuse(why, truly)).toMatch(/^aborted-/);
    expect(excuse(why, falsely)).toBeUndefined();
    expect(excuse('for a new reason', truly)).toBeUndefined();
  });
});

test('a fault excuses a second run only if it came shortly before the message returned', () => {
  expect(whyRunAgain(receiptWith({ superseded: true, troubledAt: now - MINUTE }))).toEqual(['rerun-of-a-lost-worker']);
  expect(whyRunAgain(receiptWith({ superseded: true, troubledAt: now - HOUR }))).toEqual([]);
  expect(whyRunAgain(receiptWith({ superseded: true }, { pauses: [{ from: HOUR, to: 2 * HOUR }] }))).toEqual([]);
  expect(whyRunAgain(receiptWith({ troubledAt: now }))).toEqual([]);
});
