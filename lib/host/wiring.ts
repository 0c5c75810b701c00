// A worker or a fence on the real services. The package's exports run them in a thread, and the commands directly.
import { instanceMetadata, readSelf } from '../aws/instance-metadata.ts';
import { systemRuntime } from '../aws/runtime.ts';
import { SettingError } from '../core/errors.ts';
import { instanceIdOf } from '../core/names.ts';
import type { Log } from '../core/ports.ts';
import { describeSetting, type FenceSettings, type WorkerSettings } from '../core/settings.ts';
import { SECOND } from '../core/timing.ts';
import type { Identity, ProcessName } from '../fence/record.ts';
import { type RecoveryServices, runPrefixFor } from '../fence/recovery.ts';
import type { OnTerminate } from '../worker/on-terminate.ts';
import type { JobHandler } from '../worker/queue/job.ts';
import { ADVICE, startUp } from '../worker/start-up.ts';
import {
  type HoldOptions,
  type HoldServices,
  type Stop,
  type WorkerState,
  withHoldKeeper,
  work,
} from '../worker/work.ts';
import { commandHandler } from './command/handler.ts';
import { LeftContainers } from './command/left-containers.ts';
import { shellCleanUp } from './command/shell.ts';
import type { JobPipes } from './output/job-pipes.ts';
import { beAlone, leftoverCheck } from './proof/protection-mode.ts';
import { thisHost } from './proof/this-host.ts';

export interface ProcessOptions<Settings> extends Pick<HoldOptions, 'draining' | 'slots'> {
  readonly settings: Settings;
  readonly holdId: string;
  readonly log: Log;
  /** The pipes for the output of the commands that this process runs. */
  readonly pipes: JobPipes;
  readonly onTerminate?: OnTerminate;
}

export interface RealWorker extends ProcessOptions<WorkerSettings>, Stop {
  /** What runs each job: a function, or a command with its arguments. */
  readonly jobs: JobHandler | readonly string[];
  /** The signal that a command gets when its instance starts to drain. */
  readonly drainSignal?: NodeJS.Signals;
}

interface Connection {
  readonly identity: Identity;
  readonly client: { readonly region: string };
  readonly services: HoldServices & RecoveryServices;
}

function chooseGroup(given: string | undefined, tagged: string | undefined): string {
  if (given && tagged && given !== tagged) {
    throw new SettingError(
      `The setting ${describeSetting('group')} is "${given}", but this instance is in "${tagged}".`,
    );
  }
  const group = given ?? tagged;
  if (group) return group;
  throw new SettingError(
    `The setting ${describeSetting('group')} is missing. Give it, or allow tags in instance metadata.`,
  );
}

/** Finds out which instance this is. Each SDK client is loaded only where it is used. */
async function connect(
  options: ProcessOptions<FenceSettings>,
  host: RecoveryServices['host'],
): Promise<Connection | undefined> {
  const { settings, holdId, log, pipes, draining, onTerminate } = options;
  const base = { ...systemRuntime, log };
  const cleanUp = settings.cleanup ? shellCleanUp(settings.cleanup, { ...base, pipes }) : undefined;
  const self = await startUp(base, draining, ADVICE.metadata, readSelf);
  if (!self) return undefined;
  const { region, taggedGroup, ...instance } = self;
  const identity = { ...instance, group: chooseGroup(settings.group, taggedGroup) };
  const client = { region: process.env.AWS_REGION || region };
  const common = { ...base, host, cleanUp, onTerminate, metadata: instanceMetadata(identity.market) };

  if (settings.table !== undefined) {
    const { dynamoStore } = await import('../aws/dynamo-store.ts');
    const store = dynamoStore({ table: settings.table, timeoutMs: 2 * SECOND, client });
    return { identity, client, services: { ...common, store } };
  }
  const { selfProtection } = await import('../aws/self-protection.ts');
  const instanceId = instanceIdOf(identity.arn);
  await beAlone(instanceId);
  const protection = selfProtection({ group: identity.group, instanceId, hook: settings.hook }, client);
  const checkLeftovers = leftoverCheck(runPrefixFor(holdId), cleanUp);
  return { identity, client, services: { ...common, protection, checkLeftovers } };
}

/** Heartbeats for this instance, and offers holds on it, for as long as `use` runs. */
export async function runRealFence(
  options: ProcessOptions<FenceSettings>,
  source: string,
  use: (state: WorkerState, services: RecoveryServices) => Promise<void>,
): Promise<void> {
  const connection = await connect(options, thisHost(new Set(), true));
  if (!connection) return;
  const { identity, services } = connection;
  await withHoldKeeper(services, options.settings, { ...options, identity, source }, (state) => use(state, services));
}

export async function runRealWorker(worker: RealWorker): Promise<void> {
  const { settings, holdId, jobs, pipes, aborting, drainSignal } = worker;
  const processGroups = new Set<ProcessName>();
  const connection = await connect(worker, thisHost(processGroups, typeof jobs === 'function'));
  if (!connection) return;
  const { sqsQueue } = await import('../aws/sqs-queue.ts');
  const services = { ...connection.services, queueAt: (url: string) => sqsQueue(url, connection.client) };
  const broken = new AbortController();
  let leftContainers: LeftContainers | undefined;

  function handlerFor({ keeper, stats }: WorkerState): JobHandler {
    if (typeof jobs === 'function') return jobs;
    const onBroken = (error: SettingError): void => broken.abort(error);
    const { stopGraceMs, jobTimeoutMs } = settings;
    leftContainers = new LeftContainers({ keeper, stats }, services);
    const own = { runPrefix: runPrefixFor(holdId), stopGraceMs, jobTimeoutMs, drainSignal, pipes, leftContainers };
    return commandHandler(jobs, { ...services, ...own, processGroups, keeper, aborting, onBroken });
  }

  const draining = AbortSignal.any([worker.draining, broken.signal]);
  await work(services, settings, { identity: connection.identity, holdId, draining, aborting, handlerFor }).finally(
    () => leftContainers?.close(),
  );
  broken.signal.throwIfAborted();
}
