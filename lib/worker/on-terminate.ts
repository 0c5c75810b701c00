import { backoffMs, type Runtime, sleep } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Log } from '../core/ports.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { HoldKeeper } from '../fence/hold-keeper.ts';
import type { InstanceWatch } from './instance-watch.ts';
import type { Notice } from './notice.ts';

export type OnTerminate = (notice: Notice) => unknown;

const TRYING_MS = 10 * MINUTE;

/** Runs `onTerminate` once the instance is on its way out and its jobs are done, and makes the hook wait for it. */
export class OnTerminateRunner {
  readonly #services: Runtime & { readonly log: Log };
  readonly #guard: HoldKeeper;
  readonly #instance: InstanceWatch;
  readonly #action: OnTerminate;
  #running: Promise<void> | undefined;
  #checking = false;
  #done = false;

  /** Made before the guard starts, so that its first write announces it. */
  constructor(
    services: Runtime & { readonly log: Log },
    guard: HoldKeeper,
    instance: InstanceWatch,
    action: OnTerminate,
  ) {
    this.#services = services;
    this.#guard = guard;
    this.#instance = instance;
    this.#action = action;
    guard.farewellDue = true;
    guard.changes.on(() => this.#review());
  }

  /** With no hook, the shutdown's SIGTERM can come before the next reading of metadata. */
  async close(aborting?: AbortSignal): Promise<void> {
    const { changes } = this.#guard;
    await this.#instance.refresh();
    this.#guard.staysForFarewell = this.#due;
    if (this.#due) void this.#guard.sync();
    this.#review();
    aborting?.addEventListener('abort', () => changes.announce(), { once: true });
    await changes.until(() => !this.#checking && (!this.#due || Boolean(aborting?.aborted)));
    await this.#running;
    this.#done = true;
    this.#guard.farewellDue = false;
  }

  /** What the instance is leaving for good with. */
  get #notice(): Notice | undefined {
    const { notice, targetState } = this.#instance;
    return notice?.why === 'spot-interruption' || targetState === 'Terminated' ? notice : undefined;
  }

  get #due(): boolean {
    return this.#notice !== undefined && !this.#running && !this.#done;
  }

  #review(): void {
    const notice = this.#notice;
    // It has come back from a Spot stop.
    if (!notice && this.#running && this.#done) [this.#running, this.#done] = [undefined, false];
    // The hook also runs on the way to a warm pool, where the disk is kept.
    this.#guard.farewellDue = !this.#done && !this.#instance.targetState?.startsWith('Warmed');
    if (!notice || !this.#due) return;
    // An interruption leaves no time to wait for the jobs.
    if (notice.why === 'spot-interruption') this.#running = this.#run(notice);
    else if (!this.#checking && !this.#guard.anyoneBusy) void this.#runIfIdle();
  }

  /** Another process may have started a job since this one last saw the record. */
  async #runIfIdle(): Promise<void> {
    this.#checking = true;
    await this.#guard.sync();
    this.#checking = false;
    const notice = this.#notice;
    if (notice && this.#due && !this.#guard.anyoneBusy) this.#running = this.#run(notice);
    this.#guard.changes.announce();
  }

  async #run(notice: Notice): Promise<void> {
    const { clock, log, random } = this.#services;
    const giveUpAt = clock.monotonic() + TRYING_MS;
    for (let failures = 1; ; failures++) {
      try {
        await this.#action(notice);
        log({ level: 'info', event: 'on-terminate-done', message: 'onTerminate is done.' });
        break;
      } catch (error) {
        const last = clock.monotonic() >= giveUpAt;
        log({ level: 'error', event: 'on-terminate-failed', message: messageOf(error), willRetry: !last });
        if (last) break;
        await sleep(clock, backoffMs(random, failures, SECOND, MINUTE));
      }
    }
    this.#done = true;
    this.#guard.farewellDue = false;
    await this.#guard.sync();
  }
}
