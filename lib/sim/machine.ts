import { type Runtime, sleep } from '../core/clock.ts';
import type { Job, Queue } from '../core/ports.ts';
import type { WorkerSettings } from '../core/settings.ts';
import type { Store } from '../fence/ports.ts';
import type { JobContext, JobHandler } from '../worker/queue/job.ts';
import { switchableClock } from './auto-scaling/timers.ts';
import type { Instance } from './auto-scaling.ts';
import { wired } from './wire.ts';
import { simulatedIdentity, startSimulatedWorker } from './worker.ts';

export type SimulatedHandler = (job: Job, context: JobContext & Runtime & { readonly instance: Instance }) => unknown;

export interface SimulatedRun {
  readonly job: Job;
  readonly instanceId: string;
  readonly startedAt: number;
  end?: { readonly how: 'finished' | 'aborted' | 'killed'; readonly at: number };
}

export interface MachineOptions {
  readonly runtime: Runtime;
  readonly store: Store;
  readonly queue: Queue;
  readonly settings: WorkerSettings;
  readonly handle?: SimulatedHandler;
  readonly runs: SimulatedRun[];
}

/** The default job lasts as many milliseconds as its body says. */
const sleepForBody: SimulatedHandler = ({ body }, { clock, signal }) => sleep(clock, Number.parseInt(body, 10), signal);
const never = (): Promise<never> => new Promise(() => {});

/** A simulated instance that runs the shipped worker, and records each run of a job. */
export class SimulatedMachine {
  readonly running = new Set<SimulatedRun>();
  readonly #clock: ReturnType<typeof switchableClock>;
  #on = true;

  constructor(instance: Instance, { runtime, store, queue, settings, handle = sleepForBody, runs }: MachineOptions) {
    const clock = switchableClock(runtime.clock);
    this.#clock = clock;
    const { random } = runtime;

    const observed: JobHandler = async (job, context) => {
      const run: SimulatedRun = { job, instanceId: instance.id, startedAt: clock.now() };
      runs.push(run);
      this.running.add(run);
      try {
        await handle(job, { ...context, clock, random, instance });
      } finally {
        this.running.delete(run);
        run.end ??= { how: context.signal.aborted ? 'aborted' : 'finished', at: clock.now() };
      }
    };
    const metadata = { targetState: async () => instance.targetState };
    const services = { store: this.#wired(store), queueAt: () => this.#wired(queue), metadata: this.#wired(metadata) };
    startSimulatedWorker({
      services: { ...services, clock, random },
      settings,
      identity: simulatedIdentity(instance),
      handle: observed,
    });
  }

  /** Switches the machine off with no warning to the worker, which kills its jobs. */
  switchOff(): void {
    this.#on = false;
    this.#clock.stop();
    for (const run of this.running) run.end = { how: 'killed', at: this.#clock.now() };
    this.running.clear();
  }

  /** Cuts the service off with the machine. A request that is under way still takes effect, but gets no reply. */
  #wired<Service extends object>(service: Service): Service {
    const replyIfOn = (result: unknown): unknown => (this.#on ? result : never());
    return wired(service, (send) => (this.#on ? send().then(replyIfOn) : never()));
  }
}
