import { mostUrgent, NOTICES, type Notice } from '../core/notice.ts';

/** How running work hears that its instance has started to drain. Nothing obliges it to stop early. */
export interface DrainContext {
  /** Aborted, with the first `Notice` as its reason. */
  readonly draining: AbortSignal;
  /** Calls `listener` with the present notice, and with each more urgent one, such as a Spot deadline in mid-drain. */
  onDrain(listener: (notice: Notice) => void): void;
}

/** Standby and an outage stop new work, but running work has nothing to fear from them. */
const concernsJobs = ({ why }: Notice): boolean => NOTICES.indexOf(why) >= NOTICES.indexOf('cordoned');

/** Tells one running job of its instance's notices. The job hears of a notice only if it is more urgent than the last. */
export class JobNotices {
  latest: Notice | undefined;
  readonly #controller = new AbortController();
  readonly #listeners: ((notice: Notice) => void)[] = [];

  get context(): DrainContext {
    return {
      draining: this.#controller.signal,
      onDrain: (listener) => {
        this.#listeners.push(listener);
        if (this.latest) tell(listener, this.latest);
      },
    };
  }

  /** Returns whether the notice was passed on to the job. */
  post(notice: Notice | undefined): boolean {
    if (!notice || !concernsJobs(notice) || mostUrgent(this.latest, notice) === this.latest) return false;
    this.latest = notice;
    this.#controller.abort(notice);
    for (const listener of [...this.#listeners]) tell(listener, notice);
    return true;
  }
}

/** A listener that throws, such as a failed checkpoint, must not end the process and the other jobs with it. */
async function tell(listener: (notice: Notice) => unknown, notice: Notice): Promise<void> {
  try {
    await listener(notice);
  } catch (error) {
    process.emitWarning(error instanceof Error ? error : String(error), 'idlefence');
  }
}
