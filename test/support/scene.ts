// Fleets on the model of Auto Scaling, for scenarios of hours. Assertions rest on the model's ground truth.
import { sleep } from '../../lib/core/clock.ts';
import { HOUR, MINUTE } from '../../lib/core/timing.ts';
import { Cluster } from './cluster.ts';

export const ZONES = ['us-east-1a', 'us-east-1b', 'us-east-1c'];
export const [A, B, C] = ZONES;

export function scene({ seed = 1, group, slots = 1, worker, ...rest } = {}) {
  const cluster = new Cluster({
    seed,
    group: { zones: ZONES, ...group },
    worker: { concurrency: slots, ...worker },
    ...rest,
  });
  const { clock, random, advance } = cluster.time;
  const running = () => cluster.group.instances.filter(({ state }) => state !== 'Terminating');
  const marked = (mark) =>
    running()
      .filter(({ id }) => cluster.recordOf(id)?.[mark])
      .map(({ id }) => id);
  return Object.assign(cluster, {
    advance,
    now: () => clock.now(),
    cordoned: () => marked('cordon'),
    claimed: () => marked('claim'),
    gone: () => cluster.terminations.map(({ instance }) => instance.id),
    reasons: () =>
      new Set(cluster.calls.flatMap(({ outcome }) => [...outcome.kept.values(), ...outcome.chosen.values()])),
    launches: () =>
      cluster.group.activities.filter((a) => a.statusCode === 'Successful' && /^Launch/.test(a.description)).length,
    perZone: () => ZONES.map((zone) => cluster.group.inService.filter((instance) => instance.zone === zone).length),

    /** Adds instances one by one. Each takes the jobs listed for it, given as their lengths, before the next comes. */
    async add(...instances) {
      const ids = [];
      for (const { jobs = [], ageMs = HOUR, ...blueprint } of instances) {
        for (const lengthMs of jobs) cluster.queue.send({ body: String(lengthMs) });
        ids.push(cluster.group.attach([{ zone: A, launchedAt: clock.now() - ageMs, ...blueprint }])[0].id);
        await advance(1);
      }
      await advance(2000);
      return ids;
    },

    /** Keeps the queue from ever running empty. */
    feed(lengthMs) {
      void (async () => {
        for (;;) {
          while (cluster.queue.visible < 4 * slots) cluster.queue.send({ body: String(Math.ceil(lengthMs())) });
          await sleep(clock, 1000);
        }
      })();
    },

    /** A fleet with an endless queue, whose jobs are at random points of their length. */
    async saturate(size, lengthMs, spread = () => 1, blueprintOf = () => ({})) {
      const firstJobs = () => Array.from({ length: slots }, () => Math.ceil(random.fraction() * lengthMs));
      await this.add(
        ...Array.from({ length: size }, (_, index) => ({
          zone: ZONES[index % 3],
          jobs: firstJobs(),
          ...blueprintOf(index),
        })),
      );
      this.feed(() => lengthMs * spread(random));
      await advance(2 * lengthMs);
    },

    /** The time that passed before the condition held. */
    async until(condition, limitMs, stepMs = 5000) {
      const startedAt = clock.now();
      while (!condition()) {
        if (clock.now() - startedAt > limitMs) throw new Error(`Still not so after ${limitMs / MINUTE} minutes.`);
        await advance(stepMs);
      }
      return clock.now() - startedAt;
    },

    shrinkTo(desired, limitMs) {
      cluster.group.setDesiredCapacity(desired);
      return this.until(() => cluster.group.inServiceCapacity <= desired, limitMs);
    },
  });
}
