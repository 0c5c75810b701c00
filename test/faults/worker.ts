import { messageOf, SettingError } from '../../lib/core/errors.ts';
import { instanceArn, queueNameIn } from '../../lib/core/names.ts';
import type { LogEntry, Message, Queue } from '../../lib/core/ports.ts';
import { MINUTE, SECOND, silenceMsFor } from '../../lib/core/timing.ts';
import type { Host, Store } from '../../lib/fence/ports.ts';
import type { InstanceRecord } from '../../lib/fence/record.ts';
import { SIMULATED_ACCOUNT } from '../../lib/sim/fakes.ts';
import { wired } from '../../lib/sim/wire.ts';
import { type SimulatedWorker, simulatedIdentity, startSimulatedWorker } from '../../lib/sim/worker.ts';
import type { FaultyMachine } from './faulty-machine.ts';
import { Jobs } from './jobs.ts';
import { queueOf } from './plan.ts';
import { Process } from './process.ts';
import { lastOutcome, type Receipt, type Receiver } from './receipt.ts';
import type { InstanceTruth } from './termination-checker.ts';
import type { TrialServices } from './trial-services.ts';

/** One process of the shipped worker, from its start to its end. */
export class Worker implements Receiver {
  readonly holdId: string;
  readonly process: Process;
  readonly place: ReturnType<Host['describe']>;
  readonly jobs: Jobs;
  polledAt = Number.NEGATIVE_INFINITY;
  readonly #services: TrialServices;
  readonly #machine: FaultyMachine;
  readonly #truth: InstanceTruth;
  #shipped: SimulatedWorker | undefined;
  #toldToStop = false;
  #deletes = 0;
  /** Whether the worker's last write had a cordon in it. */
  #cordoned = false;

  constructor(services: TrialServices, machine: FaultyMachine, place: Worker['place']) {
    this.#services = services;
    this.#machine = machine;
    this.#truth = services.terminationChecker.truth(machine.instance.id);
    this.place = place;
    this.holdId = services.world.random.id();
    this.process = new Process(services.world, `${machine.instance.id}/${place.pid}`, machine);
    this.jobs = new Jobs(services, machine, this.process);
  }

  get leaving(): boolean {
    return this.#toldToStop || this.#machine.spot.interruptionAt !== undefined;
  }

  /** Resolves if the worker ends by itself. */
  async run(): Promise<void> {
    const { world, network } = this.#services;
    const { instance } = this.#machine;
    const { id, market } = instance;
    const metadata = {
      targetState: async () => this.#machine.published.read(),
      ...(market === 'spot' && { spot: async () => this.#machine.spot }),
    };
    const services = {
      clock: this.process.clock,
      random: world.random,
      store: this.#store(),
      queueAt: (url: string) => this.#queue(queueNameIn(url)),
      metadata: wired(metadata, network.wire(this.process, 'metadata', id)),
      host: {
        isParentHold: () => false,
        describe: () => this.place,
        examine: (holdId: string) => this.#machine.examine(this, holdId),
      },
      log: (entry: LogEntry) => world.logged(this.process.name, entry),
    };
    this.#shipped = startSimulatedWorker({
      services,
      settings: world.plan.worker,
      identity: simulatedIdentity(instance),
      holdId: this.holdId,
      handle: (job, context) => this.jobs.handle(job, context),
    });
    try {
      await this.#shipped.done;
    } catch (error) {
      // A worker may give up on starting when a service stays unreachable.
      if (!(error instanceof SettingError)) world.violate('worker-threw', messageOf(error));
    }
  }

  stop(aborting: boolean): void {
    this.process.tell(() => {
      this.#toldToStop = true;
      this.#shipped?.drain();
      this.jobs.toldToAbort ||= aborting;
      if (aborting) this.#shipped?.abort();
    });
  }

  /**
   * @param machineToo its commands end as well
   * @returns how many jobs that has killed
   */
  end(machineToo: boolean): number {
    this.process.end();
    this.#truth.deletes -= this.#deletes;
    this.#deletes = 0;
    return this.jobs.kill(machineToo);
  }

  #store(): Store {
    const { world, network, table, terminationChecker } = this.#services;
    const wire = network.wire(this.process, 'DynamoDB', this.#machine.instance.id);
    const arn = instanceArn(SIMULATED_ACCOUNT, this.#machine.instance.id);
    const silenceMs = silenceMsFor(world.plan.worker.heartbeatMs);
    return wired(table, (send, method, args) => {
      const until = this.process.clock.now() + silenceMs;
      // Only a write to the instance's own record counts as a heartbeat, and only once it arrives.
      const arrive = (): Promise<unknown> => {
        const record = args[0] as InstanceRecord;
        if (method !== 'swap' || record.arn !== arn) return send();
        this.#truth.vouchedUntil = Math.max(this.#truth.vouchedUntil, until);
        return send().then((stored) => {
          if (!stored) return false;
          terminationChecker.heardFrom(this.#machine.instance.id);
          this.#cordoned = record.cordon !== undefined;
          return true;
        });
      };
      return wire(arrive, method, args);
    });
  }

  #queue(name: string): Queue {
    const { world, network, messageChecker } = this.#services;
    const mark = (message: Message | undefined, marks: Partial<Receipt>): unknown =>
      message?.job && Object.assign(messageChecker.findReceipt(message.job) ?? {}, marks);
    const wire = network.wire(this.process, 'SQS', this.#machine.instance.id, ([message]) =>
      mark(message as Message | undefined, { troubledAt: world.now }),
    );
    const far = wired(messageChecker.queueFor(this, name), wire);
    const { fifo, visibilityMs } = queueOf(world.plan, { queue: name });
    const { failedInARow } = this.jobs.failuresOf(name);
    return {
      describe: far.describe,
      hide: (message, forMs) => {
        const receipt = messageChecker.findReceipt(message.job);
        if (receipt && forMs < visibilityMs) {
          receipt.returnedWith ??= {
            failedInARow: failedInARow.size,
            inOneGroup: fifo && new Set(failedInARow.values()).size === 1,
            lookedBad: this.jobs.lookBad.has(message.job.body),
            draining: this.leaving || this.#cordoned || this.#machine.instance.targetState !== 'InService',
          };
        }
        return far.hide(message, forMs);
      },
      resend: far.resend,
      receive: async (request) => {
        this.polledAt = world.now;
        const messages = await far.receive(request);
        for (const message of messages) {
          // A reply that is slower than the visibility timeout brings a message that has reappeared already.
          const tooLate =
            world.now >= (messageChecker.findReceipt(message.job)?.hiddenUntil ?? Number.POSITIVE_INFINITY);
          mark(message, tooLate ? { heard: true, troubledAt: world.now } : { heard: true });
        }
        if (messages.length > 0 && world.draw('arrival')) this.process.pause(world.dice.scale(SECOND, 2 * MINUTE));
        return messages;
      },
      delete: (message) => {
        const receipt = messageChecker.findReceipt(message.job);
        const count = receipt && lastOutcome(receipt) === 'succeeded' ? 1 : 0;
        const add = (deletes: number): void => {
          this.#deletes += deletes;
          this.#truth.deletes += deletes;
        };
        add(count);
        return far.delete(message).finally(() => add(-count));
      },
    };
  }
}
