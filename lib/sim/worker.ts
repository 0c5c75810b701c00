// Starts the shipped worker on fake services. The simulator, `idlefence/testing` and the tests all use this.

import { instanceArn } from '../core/names.ts';
import type { Log, Metadata } from '../core/ports.ts';
import { readWorkerSettings, type WorkerOptions, type WorkerSettings } from '../core/settings.ts';
import type { Host } from '../fence/ports.ts';
import type { Identity } from '../fence/record.ts';
import type { JobHandler } from '../worker/queue/job.ts';
import { type WorkerServices, work } from '../worker/work.ts';
import type { Instance } from './auto-scaling.ts';
import { SIMULATED_ACCOUNT, SIMULATED_HOST } from './fakes.ts';

interface Defaults {
  readonly host: Host;
  readonly metadata: Metadata;
  readonly log: Log;
}

/** The instance stays in service, other processes on it seem to be running, and nothing is logged. */
const DEFAULTS: Defaults = { host: SIMULATED_HOST, metadata: { targetState: async () => 'InService' }, log() {} };

/** The conditional type applies `Omit` to each kind of worker's services: with a table, and with protection. */
type WithDefaults<Services> = Services extends object ? Omit<Services, keyof Defaults> & Partial<Defaults> : never;

export interface SimulatedWorkerOptions {
  readonly services: WithDefaults<WorkerServices>;
  readonly settings: WorkerSettings;
  readonly identity: Identity;
  /** @default a new random id */
  readonly holdId?: string;
  readonly handle: JobHandler;
}

export interface SimulatedWorker {
  readonly holdId: string;
  /** Resolves when the worker has stopped. It rejects only if the worker cannot start. */
  readonly done: Promise<void>;
  /** Takes no new job, as after a first Ctrl-C. */
  drain(): void;
  /** Aborts the running jobs too, as after a second Ctrl-C. Call `drain` first. */
  abort(): void;
}

/** Reads a worker's settings, with a made-up table and queue, and without the environment's variables. */
export const simulatedSettings = (options: WorkerOptions = {}): WorkerSettings =>
  readWorkerSettings({ table: 'simulated', queueUrl: 'https://sqs.invalid/0/jobs', ...options }, {});

/** Returns what a worker on this instance of the model would learn from instance metadata. */
export function simulatedIdentity({ id, group, zone, market, instanceType, launchedAt }: Instance): Identity {
  return { arn: instanceArn(SIMULATED_ACCOUNT, id), group, zone, market, instanceType, launchedAt };
}

export function startSimulatedWorker(options: SimulatedWorkerOptions): SimulatedWorker {
  const { services, settings, identity, holdId = services.random.id(), handle } = options;
  const draining = new AbortController();
  const aborting = new AbortController();
  const done = work({ ...DEFAULTS, ...services }, settings, {
    identity,
    holdId,
    draining: draining.signal,
    aborting: aborting.signal,
    handlerFor: () => handle,
  });
  return { holdId, done, drain: () => draining.abort(), abort: () => aborting.abort() };
}
