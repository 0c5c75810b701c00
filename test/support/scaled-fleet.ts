// The shipped reconciler, policy and workers on the model of Auto Scaling. Only the scaler sets the desired capacity.
import { mean } from 'd3-array';
import { randomExponential } from 'd3-random';
import { ServiceError } from '../../lib/core/errors.ts';
import { groupItemKey } from '../../lib/core/names.ts';
import { HOUR, MINUTE, SECOND } from '../../lib/core/timing.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { wired } from '../../lib/sim/wire.ts';
import { fleet } from './reconciled-fleet.ts';
import { A } from './scene.ts';

export const BOOT_MS = 90 * SECOND;

/** An empty group, just after its first pass. */
export async function scaled({ group, reconciler, ...options } = {}) {
  const s = fleet({
    policyAttached: true,
    ...options,
    group: { zones: [A], timings: { launchMs: BOOT_MS }, ...group },
    reconciler: { targetWait: '30s', ...reconciler },
  });
  await s.advance(MINUTE + 1);
  const item = () => s.store.peek(groupItemKey(SIMULATED_ACCOUNT, 'simulated'));
  return Object.assign(s, {
    item,
    sizing: () => item().ledger.sizing,
    desired: () => s.group.desiredCapacity,
    send(count, lengthMs) {
      for (let left = count; left > 0; left--) s.queue.send({ body: String(lengthMs) });
    },
    /** Has the group run this many jobs, and nothing wait. */
    async fill(count, lengthMs = 10 * HOUR) {
      s.send(count, lengthMs);
      await s.until(() => s.queue.visible === 0, 20 * MINUTE);
      await s.advance(3 * MINUTE);
    },
    /** Sends jobs at random times and of random lengths, which keep `busySlots` busy on average. */
    async load({ lengthMs, busySlots, forMs }) {
      const draw = (meanMs) => Math.ceil(randomExponential.source(s.time.random.fraction)(1 / meanMs)());
      for (const endAt = s.now() + forMs; s.now() < endAt; await s.advance(draw(lengthMs / busySlots))) {
        s.send(1, draw(lengthMs));
      }
    },
    /** Has every record go through `change` as it is written. */
    changeRecords(change) {
      const swap = s.store.swap.bind(s.store);
      s.store.swap = (next, expected) => swap(change(next), expected);
    },
    /** Has every record written without these fields, as by a worker that does not report them. */
    omitFromRecords(...fields) {
      const omitted = Object.fromEntries(fields.map((field) => [field, undefined]));
      s.changeRecords((next) => ({ ...next, ...omitted }));
    },
    /** Makes one of the reconciler's services fail, and returns the repair. */
    cut(name) {
      const service = s.reconciler.services[name];
      s.reconciler.services[name] = wired(service, () => Promise.reject(new ServiceError('unavailable', 'Down')));
      return () => Object.assign(s.reconciler.services, { [name]: service });
    },
  });
}

export const meanWaitMs = ({ runs }) => mean(runs, ({ job, startedAt }) => startedAt - job.sentAt);
