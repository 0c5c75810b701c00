// Whatever the queue and the workers report, the scaler's answer is a usable capacity.
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { decide } from '../../lib/scaling/decide.ts';
import { parseMemory, toStored } from '../../lib/scaling/memory.ts';

const count = fc.constantFrom(0, 0, 1, 3, 100, 1e6);
const durationMs = fc.constantFrom(undefined, 0, 1, SECOND, 10 * MINUTE, 300 * HOUR);
const survey = fc.record({
  ready: count,
  started: count,
  jobs: count,
  continuedJobs: count,
  slotsEach: fc.constantFrom(undefined, 1, 1000),
  bootMs: durationMs,
  usualJobMs: durationMs,
});
const reading = fc.record({
  afterMs: fc.constantFrom(0, 10 * SECOND, MINUTE, 100 * HOUR),
  depth: fc.record({ waiting: count, inFlight: count, delayed: count }),
  found: fc.option(survey, { nil: undefined }),
});
const NONE = { booting: 0, draining: 0, withdrawn: 0, broken: 0, idle: 0, drainingJobs: 0, countedThrough: 0 };

test('a waiting job always has an instance, and the memory can always be read back', async () => {
  const targets = fc.constantFrom(SECOND, 30 * SECOND, 12 * HOUR);
  const property = fc.property(fc.array(reading, { maxLength: 30, size: 'max' }), targets, (readings, targetWaitMs) => {
    let [memory, desiredCapacity, now] = [parseMemory(), 0, HOUR];
    for (const { afterMs, depth, found } of readings) {
      now += afterMs;
      const decision = decide(memory, {
        group: { desiredCapacity, minSize: 0, maxSize: 500, instances: [] },
        survey: found && { ...NONE, ...found, slotsPerUnit: found.slotsEach, assumedSlots: 1, countedMs: MINUTE },
        depth,
        now,
        targetWaitMs,
        extraCapacity: 0,
        waitingInOrder: 0,
      });
      ({ desiredCapacity } = decision.sizing);
      const fewestJobs = depth.waiting - (decision.memory.survey?.continuedJobs ?? 0);
      expect(decision.sizing.waiting).toBeGreaterThanOrEqual(Math.max(0, fewestJobs));
      expect(desiredCapacity).toSatisfy((size) => Number.isInteger(size) && size >= Math.sign(decision.sizing.waiting));
      memory = parseMemory(toStored(decision.memory));
      expect(memory.at).toBe(now);
    }
  });
  await fc.assert(property);
});
