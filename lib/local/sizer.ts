// Two ways to size a local fleet from its queue: the built reconciler, and the rule that a user would write without it.
import * as v from 'valibot';
import { systemRuntime } from '../aws/runtime.ts';
import { sleep } from '../core/clock.ts';
import { SIZED_EVENT } from '../core/names.ts';
import { envName } from '../core/spelling.ts';
import { SECOND } from '../core/timing.ts';
import { BUILT } from './built-files.ts';
import type { Cloud } from './cloud.ts';
import { LOCAL_TABLE, loopbackEnvironment } from './environment.ts';
import type { LocalFleet } from './fleet.ts';
import { LocalLambda } from './lambda.ts';
import { modelActions } from './servers/model-actions.ts';
import { perform, startQueryServer } from './servers/query-server.ts';

/** Both look this often. The reconciler's passes stand in for its ticks too, which are sent and never delivered. */
const PAUSE_MS = SECOND / 2;
const TARGET_WAIT = '1s';

/** It is called with a sentence for each change of the desired capacity. */
type OnResize = (note: string) => void;

export interface Sizer {
  stop(): Promise<void>;
}

const sizedLine = v.pipe(
  v.string(),
  v.parseJson(),
  v.looseObject({ event: v.literal(SIZED_EVENT), from: v.number(), desiredCapacity: v.number(), message: v.string() }),
);

/** Repeats `look` until it is stopped. `stop` rejects if a look has failed. */
function repeat(look: () => Promise<void>): Sizer {
  const stopped = new AbortController();
  const looks = (async () => {
    while (!stopped.signal.aborted) {
      await look();
      await sleep(systemRuntime.clock, PAUSE_MS, stopped.signal);
    }
  })();
  looks.catch(() => {});
  return {
    stop() {
      stopped.abort();
      return looks;
    },
  };
}

/** Asks for one instance for each job, waiting or running. */
export function sizeByJobs({ group, queue }: LocalFleet, onResize: OnResize): Sizer {
  return repeat(async () => {
    const jobs = await queue.size();
    const size = Math.min(jobs, group.options.maxSize ?? jobs);
    if (size === group.desiredCapacity) return;
    onResize(`Size ${group.desiredCapacity} to ${size}. Jobs in the queue: ${jobs}.`);
    group.setDesiredCapacity(size);
  });
}

export async function sizeByReconciler(cloud: Cloud, { group, queue }: LocalFleet, onResize: OnResize): Promise<Sizer> {
  const { name } = group.options;
  const ticks = await cloud.createQueue(`${name}-ticks`);
  const api = await startQueryServer(perform(modelActions(group)));
  const env = {
    ...loopbackEnvironment({ ...cloud.endpoints, autoScaling: api.url }),
    AWS_ENDPOINT_URL_EC2: api.url,
    [envName('table')]: LOCAL_TABLE,
    [envName('group')]: name,
    [envName('targetWait')]: TARGET_WAIT,
    [envName('queueUrls')]: queue.url,
    [envName('tickQueueUrl')]: ticks.url,
  };
  const lambda = new LocalLambda({ env, bundle: BUILT.reconciler });
  const passes = repeat(async () => {
    for (const line of (await lambda.invoke({})).logs) {
      const { success, output } = v.safeParse(sizedLine, line);
      if (!success || output.desiredCapacity === output.from) continue;
      onResize(`Size ${output.from} to ${output.desiredCapacity}. ${output.message}`);
    }
  });
  return {
    async stop() {
      await Promise.all([passes.stop(), lambda.stop()]);
      await api.stop();
    },
  };
}
