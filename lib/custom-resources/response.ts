// How a custom resource answers CloudFormation.

import type { CloudFormationCustomResourceEvent, CloudFormationCustomResourceResponse } from 'aws-lambda';
import type { Runtime } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Log } from '../core/ports.ts';
import { type Backoff, retry } from '../core/retry.ts';
import { MINUTE, SECOND } from '../core/timing.ts';

export type ResourceEvent<Properties> = CloudFormationCustomResourceEvent<Properties>;

export interface ResourceServices extends Runtime {
  readonly log: Log;
  reply(url: string, response: CloudFormationCustomResourceResponse): Promise<void>;
}

/** A resource's physical id, and the attributes that a template can read. */
export type ResourceIdentity = Pick<CloudFormationCustomResourceResponse, 'PhysicalResourceId' | 'Data'>;

const BACKOFF: Backoff = { firstMs: SECOND, longestMs: 10 * SECOND };

/** Retries whatever the error, since a new role's permissions take a while to apply. */
export function retryAnyError<Result>(
  runtime: Runtime,
  attempt: () => Promise<Result>,
  forMs: number = MINUTE,
): Promise<Result> {
  const giveUpAt = runtime.clock.monotonic() + forMs;
  return retry(runtime, { retryIf: () => runtime.clock.monotonic() < giveUpAt, backoff: BACKOFF }, attempt);
}

/**
 * Does the work and tells CloudFormation how it went, unless another call has taken over. It answers after an error
 * too, since a stack that gets no answer hangs for an hour.
 * @param name the physical id, or a function that gives it and the attributes once the work is done
 */
export async function answer(
  event: ResourceEvent<unknown>,
  name: string | (() => ResourceIdentity),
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
  await retryAnyError(services, () => services.reply(event.ResponseURL, response), 20 * SECOND);
}
