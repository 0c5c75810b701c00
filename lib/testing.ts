// `idlefence/testing` helps users to unit-test their policy's rules and their job handlers. It runs the shipped code,
// on services in memory.
import * as v from 'valibot';
import { systemRuntime } from './aws/runtime.ts';
import { type Duration, durationSchema } from './core/duration.ts';
import { SettingError } from './core/errors.ts';
import type { Labels } from './core/labels.ts';
import { labelsSchema, labelValue } from './core/labels.ts';
import { type Cause, instanceArn, type Market } from './core/names.ts';
import type { Notice } from './core/notice.ts';
import type { Job } from './core/ports.ts';
import { HOUR } from './core/timing.ts';
import { withLabels } from './fence/annotations.ts';
import type { InstanceRecord } from './fence/record.ts';
import { Table } from './fence/table.ts';
import { heartbeat, withHold } from './fence/transitions.ts';
import { answerEvent } from './policy/call.ts';
import { type PolicyOptions, readPolicySettings } from './policy/settings.ts';
import { SIMULATED_ACCOUNT, simulatedHold } from './sim/fakes.ts';
import { MemoryQueue } from './sim/memory-queue.ts';
import { MemoryStore } from './sim/memory-store.ts';
import { simulatedSettings, startSimulatedWorker } from './sim/worker.ts';
import { JobNotices } from './worker/job-notices.ts';
import type { JobHandler } from './worker/queue/job.ts';
import { parseReport, type Report } from './worker/report.ts';

export interface TestInstance {
  readonly id: string;
  /** Makes the instance busy, with a job that has this long to go. @default idle */
  readonly busyFor?: Duration;
  /** @default '10m' */
  readonly idleFor?: Duration;
  /** @default '1h' */
  readonly age?: Duration;
  readonly labels?: Labels;
  /** @default 'us-east-1a' */
  readonly zone?: string;
  /** @default 'on-demand' */
  readonly market?: Market;
  /** @default 'm7g.large' */
  readonly instanceType?: string;
}

export interface TestRequest {
  /** The instances of the group. Auto Scaling suggests them all. */
  readonly instances: readonly TestInstance[];
  /** The capacity asked for, in the first instance's zone and purchase option. @default 1 */
  readonly wanted?: number;
  /** @default 'SCALE_IN' */
  readonly cause?: Cause;
  /** What rules see as the time. @default the present */
  readonly now?: Date;
}

export interface PolicyResult {
  /** The ids that the policy answered with, sorted. */
  readonly returned: string[];
  readonly cordoned: string[];
  /** For each instance, the reason that the log line would give. */
  readonly reasons: Record<string, string>;
  /** Set if a rule threw, or returned the wrong kind of thing. */
  readonly fault?: string;
}

const GROUP = 'test';
const placement = ({ zone = 'us-east-1a', market = 'on-demand' }: Partial<TestInstance>) => ({ zone, market });

function makeRecord(instance: TestInstance, now: number): InstanceRecord {
  const { id, labels = {}, instanceType = 'm7g.large' } = instance;
  function read(field: 'busyFor' | 'idleFor' | 'age', fallback: Duration): number {
    const result = v.safeParse(durationSchema('0s', '10y'), instance[field] ?? fallback);
    if (result.success) return result.output;
    throw new SettingError(`The ${field} of ${id} ${result.issues[0].message}.`);
  }
  const checked = v.safeParse(labelsSchema(labelValue), labels);
  if (!checked.success) throw new SettingError(`The labels of ${id} ${checked.issues[0].message}.`);
  const identity = { ...placement(instance), arn: instanceArn(SIMULATED_ACCOUNT, id), group: GROUP, instanceType };
  const started = heartbeat(undefined, { ...identity, launchedAt: now - read('age', '1h') }, now, HOUR);
  const record = { ...withLabels(started, 'worker', labels), idleSince: now - read('idleFor', '10m') };
  const timings = { starts: [], endsAt: now + read('busyFor', '0s'), lengthsMs: [] };
  const hold = simulatedHold(record, timings);
  return instance.busyFor === undefined ? record : withHold(record, 'worker', hold);
}

/** Makes one policy call with these options, on the fleet described. */
export async function tryPolicy(options: PolicyOptions, asked: TestRequest): Promise<PolicyResult> {
  const { instances, wanted = 1, cause = 'SCALE_IN' } = asked;
  const now = asked.now?.getTime() ?? Date.now();
  const placed = (instance: Partial<TestInstance>) => {
    const { zone, market } = placement(instance);
    return { AvailabilityZone: zone, InstanceMarketOption: market };
  };
  const { partition, region, accountId } = SIMULATED_ACCOUNT;
  const event = {
    AutoScalingGroupARN: `arn:${partition}:autoscaling:${region}:${accountId}:autoScalingGroup:0`,
    AutoScalingGroupName: GROUP,
    Cause: cause,
    CapacityToTerminate: [{ ...placed(instances[0] ?? {}), Capacity: wanted }],
    Instances: instances.map((instance) => ({ ...placed(instance), InstanceId: instance.id })),
  };

  const store = new MemoryStore();
  const runtime = { ...systemRuntime, clock: { ...systemRuntime.clock, now: () => now } };
  const table = new Table({ ...runtime, store });
  for (const instance of instances) {
    const record = makeRecord(instance, now);
    await table.update(record, (found) => {
      if (found !== record) throw new SettingError(`${instance.id} is given twice.`);
      return record;
    });
  }
  const settings = readPolicySettings(options);
  const answered = await answerEvent(event, runtime, () => ({ settings, store }), { deadlineMs: HOUR });
  const { request, chosen, kept, cordoned, fault } = answered;
  if (!request) throw new SettingError(`The request is wrong: ${fault?.detail}`);
  const reasons = Object.fromEntries([...chosen, ...kept]);
  return {
    returned: [...chosen.keys()].sort(),
    cordoned: cordoned.toSorted(),
    reasons,
    ...(fault && { fault: fault.detail }),
  };
}

export interface TestRun {
  /** The worker's `jobTimeout`, which passes in real time. */
  readonly jobTimeout?: Duration;
  /** Aborts the job, as a second Ctrl-C would. */
  readonly signal?: AbortSignal;
  /** What the job is told as it starts, such as `{ why: 'terminating' }`. */
  readonly notice?: Notice;
}

export interface JobResult {
  /** What became of the message. */
  readonly message: 'deleted' | 'retried' | 'handed-over';
  /** What the handler threw. */
  readonly error?: unknown;
  readonly reports: Report[];
}

/** Runs one job through a worker. Rejects if the handler makes a report that a worker would ignore. */
export async function tryJob(handle: JobHandler, given: string | Partial<Job>, run: TestRun = {}): Promise<JobResult> {
  const queue = new MemoryQueue(systemRuntime);
  queue.send({ body: '' });
  const result: { reports: Report[]; error?: unknown } = { reports: [] };
  let handedOver = false;
  const watched: JobHandler = async (job, context) => {
    worker.drain();
    run.signal?.addEventListener('abort', worker.abort, { once: true });
    if (run.signal?.aborted) worker.abort();
    const report = (made: Report): void => void result.reports.push(made);
    const notices = new JobNotices();
    notices.post(run.notice);
    function handOver(): void {
      handedOver = Boolean(notices.latest);
      context.handOver();
    }
    try {
      await handle(
        { ...job, ...(typeof given === 'string' ? { body: given } : given) },
        { ...context, ...notices.context, report, handOver },
      );
    } catch (error) {
      result.error = error;
      throw error;
    }
  };

  const worker = startSimulatedWorker({
    services: { ...systemRuntime, queueAt: () => queue, store: new MemoryStore() },
    settings: simulatedSettings({ jobTimeout: run.jobTimeout }),
    identity: makeRecord({ id: 'i-test' }, Date.now()),
    handle: watched,
  });
  await worker.done;
  const message = queue.size === 0 ? 'deleted' : handedOver ? 'handed-over' : 'retried';
  queue.purge();
  const problem = result.reports.map(parseReport).find((parsed) => typeof parsed === 'string');
  if (problem) throw new SettingError(problem);
  return { message, ...result };
}
