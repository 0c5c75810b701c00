// CloudFormation's side of a custom resource.
import type { CloudFormationCustomResourceEvent, CloudFormationCustomResourceResponse } from 'aws-lambda';
import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';

export type ResourceEvent<Properties> = CloudFormationCustomResourceEvent<Properties>;

export interface ResourceServices extends Runtime {
  readonly log: Log;
  reply(url: string, response: CloudFormationCustomResourceResponse): Promise<void>;
}

/** A resource's physical id, and the attributes that a template can read. */
export type Identity = Pick<CloudFormationCustomResourceResponse, 'PhysicalResourceId' | 'Data'>;

/** How long a failing call is tried. */
export const PATIENCE_MS = MINUTE;

/** Tries until `patienceMs` has passed, whatever the error: a new role's permissions take a while to apply. */
export async function persist<Result>(
  { clock, random }: Runtime,
  patienceMs: number,
  attempt: () => Promise<Result>,
): Promise<Result> {
  const giveUpAt = clock.monotonic() + patienceMs;
  for (let failures = 1; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (clock.monotonic() >= giveUpAt) throw error;
      await sleep(clock, backoffMs(random, failures, SECOND, 10 * SECOND));
    }
  }
}

/**
 * Does the work and says how it went, unless another call has taken over. Unanswered, a stack hangs for an hour.
 * @param name the physical id, or a function that gives it and the attributes once the work is done
 */
export async function answer(
  event: ResourceEvent<unknown>,
  name: string | (() => Identity),
  services: ResourceServices,
  work: () => Promise<'done' | 'handed-over'>,
): Promise<void> {
  let outcome: { Status: 'SUCCESS' } | { Status: 'FAILED'; Reason: string } = { Status: 'SUCCESS' };
  try {
    if ((await work()) === 'handed-over') return;
  } catch (error) {
    services.log({ level: 'error', event: 'resource-failed', message: messageOf(error) });
    outcome = { Status: 'FAILED', Reason: messageOf(error) };
  }
  const { StackId, RequestId, LogicalResourceId } = event;
  const given = typeof name === 'string' ? { PhysicalResourceId: name } : name();
  const identity = event.RequestType === 'Delete' ? { PhysicalResourceId: event.PhysicalResourceId } : given;
  const response = { StackId, RequestId, LogicalResourceId, ...identity, ...outcome };
  await persist(services, 20 * SECOND, () => services.reply(event.ResponseURL, response));
}
