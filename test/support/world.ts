// The shipped policy and worker, in virtual time, on services that a test can tamper with.
import { sleep } from '../../lib/core/clock.ts';
import { ServiceError } from '../../lib/core/errors.ts';
import { queueNameIn } from '../../lib/core/names.ts';
import { answerEvent } from '../../lib/policy/call.ts';
import { readPolicySettings } from '../../lib/policy/settings.ts';
import { SIMULATED_HOST } from '../../lib/sim/fakes.ts';
import { MemoryQueue } from '../../lib/sim/memory-queue.ts';
import { MemoryStore } from '../../lib/sim/memory-store.ts';
import { virtualTime } from '../../lib/sim/virtual-time.ts';
import { simulatedSettings, startSimulatedWorker } from '../../lib/sim/worker.ts';
import { arnOf, eventOf, identityOf, recordOf } from './records.ts';

export const down = () => Promise.reject(new ServiceError('unavailable', 'down'));
export const denied = () => Promise.reject(new ServiceError('denied', 'denied'));
export const hang = () => new Promise(() => {});

/** `tap.on.swap = (real, ...args) => ...` replaces a method, and `tap.calls` lists what was asked. */
function tapped(service, methods, clock) {
  const tap = { on: {}, calls: [], count: (name) => tap.calls.filter(([called]) => called === name).length };
  for (const name of methods) {
    tap[name] = async (...args) => {
      tap.calls.push([name, ...args]);
      await sleep(clock, 2);
      const real = () => service[name](...args);
      return (tap.on[name] ?? tap.on.all ?? real)(real, ...args);
    };
  }
  return tap;
}

export function world({ seed = 1, queue: facts, moreQueues = {}, policy = {} } = {}) {
  const time = virtualTime(seed);
  const { clock, advance } = time;
  const table = new MemoryStore();
  const queue = new MemoryQueue(time, facts);
  /** All queues by name. `moreQueues` has the facts of those that come after `jobs`. */
  const queues = { jobs: queue };
  for (const [name, own] of Object.entries(moreQueues)) queues[name] = new MemoryQueue(time, own, name);
  const tapStore = () => tapped(table, ['get', 'swap', 'remove', 'list'], clock);
  const policyStore = tapStore();
  /** Every start of a job: { body, attempt, instance, startedAt, endedAt, signal }. */
  const runs = [];

  async function finish(promise, stepMs = 10) {
    let done = false;
    promise.then(
      () => (done = true),
      () => (done = true),
    );
    for (let steps = 0; !done; steps++) {
      if (steps > 100_000) throw new Error('It never finished.');
      await advance(stepMs);
    }
    return promise;
  }

  const begin = (event) =>
    answerEvent(event, time, () => ({ settings: readPolicySettings(policy), store: policyStore }));

  async function ask(instances, wanted, cause) {
    const outcome = await finish(begin(eventOf(instances, wanted, cause)));
    return { ...outcome, ids: outcome.response.InstanceIDs.toSorted() };
  }

  /** By default a job lasts as many milliseconds as its body starts with, and heeds its signal. */
  function startWorker(
    id,
    { handle, host, cleanUp, onTerminate, protection, checkLeftovers, clock: ownClock = clock, place, ...options } = {},
  ) {
    const tapQueue = (one) => tapped(one, ['describe', 'receive', 'hide', 'delete', 'resend'], clock);
    const taps = Object.fromEntries(Object.entries(queues).map(([name, one]) => [name, tapQueue(one)]));
    const worker = {
      id,
      store: tapStore(),
      sqs: taps.jobs,
      taps,
      targetState: async () => 'InService',
      spot: {},
      logs: [],
      events: () => worker.logs.map(({ event }) => event),
      stopped: false,
    };
    const services = {
      clock: ownClock,
      random: time.random,
      ...(protection ? { protection, checkLeftovers: checkLeftovers ?? (async () => {}) } : { store: worker.store }),
      onTerminate,
      queueAt: (url) => taps[queueNameIn(url)],
      metadata: { targetState: () => worker.targetState(), spot: async () => worker.spot },
      host: {
        ...SIMULATED_HOST,
        describe: () => ({ boot: 'boot', pidNamespace: 'ns', pid: 7, processGroups: [] }),
        ...host,
      },
      log: (entry) => worker.logs.push(entry),
      cleanUp,
    };
    async function record(job, context) {
      const run = { ...job, instance: id, startedAt: clock.monotonic(), signal: context.signal };
      runs.push(run);
      try {
        await (handle ? handle(job, context) : sleep(clock, Number.parseInt(job.body, 10), context.signal));
      } finally {
        run.endedAt = clock.monotonic();
      }
    }
    const queueUrl = Object.keys(queues).map((name) => `https://sqs.invalid/0/${name}`);
    const settings = simulatedSettings({ queueUrl, ...options });
    const started = startSimulatedWorker({ services, settings, identity: identityOf(id, place), handle: record });
    const done = started.done.then(() => {
      worker.stopped = true;
    });
    return Object.assign(worker, started, { done });
  }

  return {
    ...time,
    table,
    queue,
    queues,
    policyStore,
    tapStore,
    runs,
    finish,
    begin,
    ask,
    startWorker,
    record: (id) => table.peek(arnOf(id)),
    send: (...bodies) => {
      for (const body of bodies) queue.send({ body: String(body) });
    },
    async seed(instances) {
      for (const instance of instances) {
        if (instance.state !== 'unknown') await table.swap(recordOf(instance, clock.now()), undefined);
      }
      return instances;
    },
    /** Changes a record as another writer would. */
    async change(id, change) {
      const stored = table.peek(arnOf(id));
      await table.swap({ ...change(stored), revision: time.random.id() }, stored?.revision);
    },
  };
}
