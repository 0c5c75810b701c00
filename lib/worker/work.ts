import type { Queue } from '../core/ports.ts';
import type { WorkerSettings } from '../core/settings.ts';
import type { HoldKeeper } from '../fence/hold-keeper.ts';
import type { JobHandler } from './queue/job.ts';
import { checkQueue, QueueLoop } from './queue/loop.ts';
import { ADVICE, checkPermissions, startUp, withAdvice } from './start-up.ts';
import { type HoldOptions, type StationServices, withHoldKeeper } from './station.ts';

export type WorkerServices = StationServices & { readonly queue: Queue };

export interface Stop {
  /** Take no new job, and end when the running ones have. */
  readonly draining: AbortSignal;
  /** Abort the running jobs too, and hand their messages back. Only after `draining`. */
  readonly aborting: AbortSignal;
}

export interface WorkOptions extends Stop, Omit<HoldOptions, 'source' | 'aborting'> {
  handlerFor(guard: HoldKeeper): JobHandler;
}

/** A worker's whole life, on the services that it is given. It rejects only at start-up. */
export async function work(services: WorkerServices, settings: WorkerSettings, assignment: WorkOptions): Promise<void> {
  const { identity, holdId, draining, aborting } = assignment;
  const { queue, log } = services;
  const source = settings.queueUrl.slice(settings.queueUrl.lastIndexOf('/') + 1);

  const facts = await startUp(services, draining, ADVICE.queue, async () => {
    const described = await queue.describe();
    checkQueue(described);
    await checkPermissions(queue);
    return described;
  });
  if (!facts) return;

  await withHoldKeeper(services, settings, { ...assignment, source }, async (guard) => {
    const loop = new QueueLoop(services, settings, { guard, facts, draining, handle: assignment.handlerFor(guard) });
    aborting.addEventListener('abort', () => loop.abortJobs(), { once: true });
    const { arn, group } = identity;
    log({ level: 'info', event: 'started', message: `Taking jobs from ${source}.`, arn, group, holdId });
    const message = 'Taking no new jobs. Waiting for the running ones, and for the open poll to end.';
    draining.addEventListener('abort', () => log({ level: 'info', event: 'draining', message }), { once: true });
    await loop.run().catch((error: unknown) => Promise.reject(withAdvice(error, ADVICE.queue)));
  });
  log({ level: 'info', event: 'stopped', message: 'The worker has stopped.' });
}
