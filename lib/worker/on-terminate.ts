import type { Runtime } from '../core/clock.ts';
import { messageOf } from '../core/errors.ts';
import type { Notice } from '../core/notice.ts';
import type { Log } from '../core/ports.ts';
import { retry } from '../core/retry.ts';
import { MINUTE, SECOND } from '../core/timing.ts';
import type { HoldKeeper } from '../fence/hold-keeper.ts';

export type OnTerminate = (notice: Notice) => unknown;

/** How long an `onTerminate` that fails is tried again. */
const TRYING_MS = 10 * MINUTE;

/** Runs `onTerminate` once the instance is on its way out and its jobs are done, and makes the hook wait for it. */
export class OnTerminateRunner {
  readonly #services: Runtime & { readonly log: Log };
  readonly #keeper: HoldKeeper;
  readonly #action: OnTerminate;
  #running: Promise<void> | undefined;
  #checking = false;
  #done = false;

  /** Create the runner before the keeper starts, so that the first heartbeat says that an `onTerminate` is pending. */
  constructor(services: Runtime & { readonly log: Log }, keeper: HoldKeeper, action: OnTerminate) {
    this.#services = services;
    this.#keeper = keeper;
    this.#action = action;
    keeper.onTerminatePending = true;
    keeper.changes.on(() => this.#review());
  }

  /**
   * Runs `onTerminate` before this process exits, if the instance is leaving. It reads metadata first: with no
   * termination hook, the shutdown's SIGTERM can come before the next regular reading.
   */
  async close(aborting?: AbortSignal): Promise<void> {
    const { changes } = this.#keeper;
    await this.#keeper.instance.refresh();
    this.#keeper.exitAwaitsOnTerminate = this.#due;
    if (this.#due) void this.#keeper.writeNow();
    this.#review();
    if (aborting) changes.announceOnAbort(aborting);
    await changes.until(() => !this.#checking && (!this.#due || Boolean(aborting?.aborted)));
    await this.#running;
    this.#done = true;
    this.#keeper.onTerminatePending = false;
  }

  /** The notice, if the instance is being terminated or interrupted. A move to the warm pool does not count. */
  get #notice(): Notice | undefined {
    const { notice, targetState } = this.#keeper.instance;
    return notice?.why === 'spot-interruption' || targetState === 'Terminated' ? notice : undefined;
  }

  get #due(): boolean {
    return this.#notice !== undefined && !this.#running && !this.#done;
  }

  #review(): void {
    const notice = this.#notice;
    // The instance has been started again after a Spot stop, so `onTerminate` must run again next time.
    if (!notice && this.#running && this.#done) [this.#running, this.#done] = [undefined, false];
    // The hook also runs on the way to a warm pool. The disk is kept there, so it need not wait for `onTerminate`.
    this.#keeper.onTerminatePending = !this.#done && !this.#keeper.instance.targetState?.startsWith('Warmed');
    if (!notice || !this.#due) return;
    // An interruption leaves no time to wait for the jobs.
    if (notice.why === 'spot-interruption') this.#running = this.#run(notice);
    else if (!this.#checking && !this.#keeper.anyoneBusy) void this.#runIfIdle();
  }

  /** Another process may have started a job since this one last saw the record. */
  async #runIfIdle(): Promise<void> {
    this.#checking = true;
    await this.#keeper.writeNow();
    this.#checking = false;
    const notice = this.#notice;
    if (notice && this.#due && !this.#keeper.anyoneBusy) this.#running = this.#run(notice);
    this.#keeper.changes.announce();
  }

  async #run(notice: Notice): Promise<void> {
    const { clock, log } = this.#services;
    const giveUpAt = clock.monotonic() + TRYING_MS;
    function retryIf(error: unknown): boolean {
      const willRetry = clock.monotonic() < giveUpAt;
      log({ level: 'error', event: 'on-terminate-failed', message: messageOf(error), willRetry });
      return willRetry;
    }
    const backoff = { firstMs: SECOND, longestMs: MINUTE };
    try {
      await retry(this.#services, { retryIf, backoff }, async () => this.#action(notice));
      log({ level: 'info', event: 'on-terminate-done', message: 'onTerminate is done.' });
    } catch {
      // Each failure has been logged, and the termination hook must not wait any longer.
    }
    this.#done = true;
    this.#keeper.onTerminatePending = false;
    await this.#keeper.writeNow();
  }
}
