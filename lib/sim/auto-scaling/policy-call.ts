// How Auto Scaling calls a custom termination policy: the event, the deadline and the retries.
import type { AutoScalingScaleInEvent, AutoScalingTerminationRequest } from 'aws-lambda';
import * as v from 'valibot';
import type { Clock } from '../../core/clock.ts';
import type { Cause } from '../../core/names.ts';
import { placeKey } from './balance.ts';
import type { Instance } from './instance.ts';
import type { CustomPolicy, GroupOptions } from './options.ts';

const MAX_INSTANCES = 30_000;
const ATTEMPTS = 3;
const GROUP_UUID = '00000000-0000-4000-8000-000000000000';

/** What the group asks of its policy. `offered` becomes the event's `Instances`. */
export interface PolicyQuestion {
  readonly cause: Cause;
  /** The instances that the group would take by itself. Only their places and sizes are sent. */
  readonly planned: readonly Instance[];
  readonly offered: readonly Instance[];
}

export type Reply =
  { readonly kind: 'answered'; readonly ids: readonly string[] } | { readonly kind: 'failed' | 'timed-out' };

export function buildEvent(
  options: GroupOptions,
  { cause, planned, offered }: PolicyQuestion,
): AutoScalingScaleInEvent {
  const { name, account, capacityCounts } = options;
  const quotas = new Map<string, AutoScalingTerminationRequest>();
  for (const instance of planned) {
    const { zone, market, weight } = instance;
    const quota = quotas.get(placeKey(instance)) ?? {
      AvailabilityZone: zone,
      Capacity: 0,
      InstanceMarketOption: market,
    };
    quota.Capacity += capacityCounts === 'instances' ? 1 : weight;
    quotas.set(placeKey(instance), quota);
  }
  const prefix = `arn:${account.partition}:autoscaling:${account.region}:${account.accountId}`;
  return {
    AutoScalingGroupARN: `${prefix}:autoScalingGroup:${GROUP_UUID}:autoScalingGroupName/${name}`,
    AutoScalingGroupName: name,
    CapacityToTerminate: [...quotas].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, quota]) => quota),
    Instances: offered.slice(0, MAX_INSTANCES).map(({ zone, id, instanceType, market }) => ({
      AvailabilityZone: zone,
      InstanceId: id,
      InstanceType: instanceType,
      InstanceMarketOption: market,
    })),
    Cause: cause,
    ...(offered.length > MAX_INSTANCES && { HasMoreInstances: true }),
  };
}

const answerSchema = v.object({ InstanceIDs: v.array(v.string()) });

async function invoke(policy: CustomPolicy, event: AutoScalingScaleInEvent): Promise<Reply> {
  try {
    return { kind: 'answered', ids: v.parse(answerSchema, await policy(event)).InstanceIDs };
  } catch {
    return { kind: 'failed' };
  }
}

/**
 * Makes one round of calls. Only a timeout is retried at once. The abandoned call runs on, and its answer is ignored.
 */
export function callWithRetries(
  { clock, policy, deadlineMs }: { readonly clock: Clock; readonly policy: CustomPolicy; readonly deadlineMs: number },
  newEvent: () => AutoScalingScaleInEvent,
  done: (reply: Reply, lastAttemptAt: number) => void,
): void {
  function attempt(number: number): void {
    const startedAt = clock.monotonic();
    let abandoned = false;
    const cancel = clock.after(deadlineMs, () => {
      abandoned = true;
      if (number < ATTEMPTS) attempt(number + 1);
      else done({ kind: 'timed-out' }, startedAt);
    });
    void invoke(policy, newEvent()).then((reply) => {
      cancel();
      if (!abandoned) done(reply, startedAt);
    });
  }
  attempt(1);
}
