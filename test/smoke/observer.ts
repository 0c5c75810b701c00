import { setTimeout as delay } from 'node:timers/promises';
import { MINUTE } from '../../lib/core/timing.ts';
import type { Fleet, GroupView } from './fleet.ts';
import type { Report } from './report.ts';

export interface Pace {
  say(line: string): void;
  /** How long a busy instance must survive a desired capacity of 0. */
  readonly holdMs: number;
  readonly pollMs: number;
  readonly signal: AbortSignal;
}

/** A roll-out has to notice the change, launch an instance and wait for its worker. */
const PATIENCE_MS = 30 * MINUTE;

/** Waits for what should happen to a fleet, says when it has, and throws when something else does. */
export class Observer {
  readonly #fleet: Fleet;
  readonly #pace: Pace;

  constructor(fleet: Fleet, pace: Pace) {
    this.#fleet = fleet;
    this.#pace = pace;
  }

  async until<Seen>(what: string, look: () => Promise<Seen | false | undefined>): Promise<Seen> {
    const { say, holdMs, pollMs, signal } = this.#pace;
    const giveUpAt = performance.now() + PATIENCE_MS + holdMs;
    while (performance.now() < giveUpAt) {
      const seen = await look();
      if (seen) {
        say(`ok: ${what}`);
        return seen;
      }
      await delay(pollMs, undefined, { signal });
    }
    throw new Error(`It never happened that ${what}.`);
  }

  /** Waits while `check`, which throws, goes on passing. */
  async lasts(what: string, forMs: number, check: () => Promise<unknown>): Promise<void> {
    const endAt = performance.now() + forMs;
    await this.until(what, () => check().then(() => performance.now() >= endAt));
  }

  /** The group without the job's instance, which must still be in service. */
  async beside({ instanceId }: Report): Promise<GroupView> {
    const group = await this.#fleet.look();
    const instances = group.instances.filter((id) => id !== instanceId);
    if (instances.length === group.instances.length) throw new Error(`${instanceId} was terminated under its job.`);
    return { ...group, instances };
  }

  async starts(job: string, what: string): Promise<Report> {
    await this.#fleet.send(job);
    return this.until(what, () => this.#fleet.report(job, 'started'));
  }

  async finishes({ job, attempt }: Report): Promise<void> {
    await this.#fleet.end(job);
    await this.until(`the ${job} job finishes, in the run that it began in`, async () => {
      const report = await this.#fleet.report(job, 'finished');
      if (report && report.attempt !== attempt) throw new Error(`The ${job} job was started again.`);
      return report;
    });
  }
}
