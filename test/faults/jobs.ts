import { sleep } from '../../lib/core/clock.ts';
import type { Job } from '../../lib/core/ports.ts';
import { HOUR } from '../../lib/core/timing.ts';
import { type JobAborted, type JobContext, ProgramMissing } from '../../lib/worker/queue/job.ts';
import { whyAborted } from './excuses.ts';
import type { FaultyMachine } from './faulty-machine.ts';
import { isBad } from './message-checker.ts';
import type { Counted, Excuse } from './names.ts';
import { Process } from './process.ts';
import { type Receipt, type Run, receiveKey } from './receipt.ts';
import type { TrialServices } from './trial-services.ts';

export interface RunningJob {
  readonly process: Process;
  readonly startedAt: number;
  readonly receipt: Receipt;
  readonly run: Run;
}

/** What has gone wrong with one queue's jobs since the last of them succeeded. */
interface Failures {
  readonly failed: Set<string>;
  /** The body and FIFO group of each job that has failed for the host's fault since that success, and not before it. */
  readonly failedInARow: Map<string, string | undefined>;
}

const FAILED = new Error('The job failed.');
const EXITED_127 = new ProgramMissing('The command exited with 127.');
/** A script that finds a program missing exits at once. */
const BROKEN_JOB_MS = 20;

const LENGTHS: readonly [Counted, number][] = [
  ['job-of-days', 24 * HOUR],
  ['job-over-12-hours', 12 * HOUR],
  ['job-of-hours', HOUR],
];

/**
 * The outcome of a run after each kind of abort. A job that lost its message is not here, since the loss explains its
 * rerun.
 */
const RUN_AFTER: Partial<Record<Excuse, Run['outcome']>> = {
  'aborted-on-request': 'stopped',
  'aborted-for-spot': 'stopped',
  'aborted-at-its-timeout': 'failed',
  'aborted-at-12-hours': 'failed',
};

/** The jobs of one worker: the handler that it is given, and the check of each abort. */
export class Jobs {
  readonly running = new Set<RunningJob>();
  /** The bodies of jobs that failed here before another succeeded, and so look like bad messages to the worker. */
  readonly lookBad = new Set<string>();
  toldToAbort = false;
  readonly #failures = new Map<string, Failures>();
  readonly #services: TrialServices;
  readonly #machine: FaultyMachine;
  readonly #worker: Process;

  constructor(services: TrialServices, machine: FaultyMachine, worker: Process) {
    this.#services = services;
    this.#machine = machine;
    this.#worker = worker;
  }

  failuresOf(queue: string): Failures {
    const failures = this.#failures.get(queue) ?? { failed: new Set(), failedInARow: new Map() };
    this.#failures.set(queue, failures);
    return failures;
  }

  async handle(job: Job, { signal, draining, handOver }: JobContext): Promise<void> {
    const { world, terminationChecker, messageChecker } = this.#services;
    const { plan, note } = world;
    const machine = this.#machine;
    const process = plan.jobsRunAs === 'commands' ? new Process(world, job.id, machine) : this.#worker;
    const receipt = messageChecker.findReceipt(job) as Receipt;
    const { broken } = machine;
    const fault = broken ? undefined : world.draw('job');
    const checkpoints = fault === 'job-hands-over';
    note?.(`${this.#worker.name} starts ${receiveKey(receipt.job)} "${job.body}"`);
    terminationChecker.jobStarted(machine.instance);
    if (machine.published.pending && machine.mostAheadMs === 0) terminationChecker.startedUnpublished(machine.instance);
    const run = messageChecker.starting(receipt);
    const running = { process, startedAt: world.now, receipt, run };
    this.running.add(running);
    if (this.running.size > plan.worker.concurrency)
      world.violate('over-concurrency', `${this.#worker.name} has no slot.`);
    const onAbort = (): void => this.#aborted(running, (signal.reason as Partial<JobAborted>).why);
    signal.addEventListener('abort', onAbort);

    const heeded = checkpoints ? AbortSignal.any([signal, draining]) : signal;
    // A job that was too long for its timeout must be able to end once the faults have stopped.
    const lengthMs = Math.min(Number.parseInt(job.body, 10), world.settling ? plan.jobMs : Number.POSITIVE_INFINITY);
    await sleep(process.clock, broken ? BROKEN_JOB_MS : lengthMs, fault === 'job-ignores-abort' ? undefined : heeded);
    this.#remove(running);
    if (process !== this.#worker) await new Promise<void>((resolve) => this.#worker.tell(resolve));
    signal.removeEventListener('abort', onAbort);

    const fails = broken || isBad(job) || fault === 'job-fails';
    const handsOver = checkpoints && draining.aborted;
    run.endedAt = world.now;
    if (!signal.aborted) run.outcome = handsOver ? 'stopped' : broken ? 'broken' : fails ? 'failed' : 'succeeded';
    note?.(`${this.#worker.name} ends ${receiveKey(receipt.job)}: ${signal.aborted ? 'aborted' : run.outcome}`);
    const { failed, failedInARow } = this.failuresOf(job.queue);
    if (fails) failed.add(job.body);
    if (run.outcome === 'broken' && !isBad(job) && !this.lookBad.has(job.body)) failedInARow.set(job.body, job.groupId);
    if (run.outcome === 'succeeded') this.#succeeded(job, lengthMs);
    if (handsOver) handOver();
    if (fails) throw broken && plan.jobsRunAs === 'commands' ? EXITED_127 : FAILED;
  }

  /**
   * @param commandsToo the machine has stopped, and not only the worker
   * @returns how many it has killed
   */
  kill(commandsToo: boolean): number {
    const killed = [...this.running].filter(({ process }) => commandsToo || process === this.#worker);
    for (const job of killed) {
      job.process.end();
      this.#remove(job);
    }
    return killed.length;
  }

  #remove(job: RunningJob): void {
    if (this.running.delete(job)) this.#services.terminationChecker.truth(this.#machine.instance.id).jobs -= 1;
  }

  #succeeded({ queue }: Job, lengthMs: number): void {
    const { failed, failedInARow } = this.failuresOf(queue);
    const [length] = LENGTHS.find(([, leastMs]) => lengthMs > leastMs) ?? [];
    if (length) this.#services.world.count(length);
    for (const body of failed) this.lookBad.add(body);
    failed.clear();
    failedInARow.clear();
  }

  #aborted({ startedAt, receipt, run }: RunningJob, why: unknown): void {
    const { world, messageChecker } = this.#services;
    const { now, clock, plan } = world;
    const { spot, mostAheadMs } = this.#machine;
    const spotInMs = spot.interruptionAt && spot.interruptionAt - clock.now() - mostAheadMs;
    const overlaps = (other: Run, { receiver }: Receipt): boolean =>
      other !== run && (other.endedAt ?? receiver.process.endedAt ?? now) > startedAt;
    const hasRival = messageChecker
      .receiptsFor(receipt.job)
      .some((one) => one.runs.some((other) => overlaps(other, one)));
    const excuse = whyAborted(
      { why, receipt, now, startedAt, spotInMs, hasRival, toldToAbort: this.toldToAbort },
      plan,
    );
    if (excuse) world.count(excuse);
    else world.violate('aborted-in-error', `${receiveKey(receipt.job)} was aborted as ${why}, which is not true.`);
    run.outcome = (excuse && RUN_AFTER[excuse]) ?? 'running';
  }
}
