/** Why an instance takes no new work, from the least urgent to the most. */
export const NOTICES = [
  'unavailable',
  'out-of-service',
  'cordoned',
  'claimed',
  'shutdown',
  'terminating',
  'spot-interruption',
] as const;

export interface Notice {
  /**
   * `unavailable`: a hold cannot be confirmed. `out-of-service`: on standby, detached, or just started. `cordoned`: it is to leave
   * once its jobs are done, though that may be called off. `claimed`: it may be terminated at any moment. `shutdown`:
   * this process was told to drain. `terminating`: Auto Scaling is ending it, or returning it to the warm pool.
   */
  readonly why: (typeof NOTICES)[number];
  /** For a Spot interruption: when running jobs are aborted, half a minute before the instance goes. */
  readonly deadline?: Date;
}

/** How running work hears that its instance has started to drain. Nothing obliges it to stop early. */
export interface DrainContext {
  /** Aborted, with the first `Notice` as its reason. */
  readonly draining: AbortSignal;
  /** Calls `listener` with the present notice, and with each more urgent one, such as a Spot deadline in mid-drain. */
  onDrain(listener: (notice: Notice) => void): void;
}

/** Standby and an outage stop new work, but running work has nothing to fear from them. */
export const concernsJobs = ({ why }: Notice): boolean => NOTICES.indexOf(why) >= NOTICES.indexOf('cordoned');

export function mostUrgent(...notices: readonly (Notice | undefined)[]): Notice | undefined {
  const urgency = (notice?: Notice): number => (notice ? NOTICES.indexOf(notice.why) : -1);
  return notices.reduce((most, notice) => (urgency(notice) > urgency(most) ? notice : most), undefined);
}

/** The notices of one job. */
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

  /** Says whether it was news to the job. */
  post(notice: Notice | undefined): boolean {
    if (!notice || !concernsJobs(notice) || mostUrgent(this.latest, notice) === this.latest) return false;
    this.latest = notice;
    this.#controller.abort(notice);
    for (const listener of [...this.#listeners]) tell(listener, notice);
    return true;
  }
}

/** A checkpoint that fails must not end the process, and the other jobs with it. */
async function tell(listener: (notice: Notice) => unknown, notice: Notice): Promise<void> {
  try {
    await listener(notice);
  } catch (error) {
    process.emitWarning(error instanceof Error ? error : String(error), 'idlefence');
  }
}
