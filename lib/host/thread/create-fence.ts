import { ChangeSignal } from '../../core/change-signal.ts';
import type { Notice } from '../../core/notice.ts';
import { JobNotices } from '../../worker/job-notices.ts';
import type { WorkContext } from '../../worker/queue/job.ts';
import { type Caller, ThreadHost } from './caller.ts';
import type { FenceNews, ThreadRole } from './messages.ts';

/** The instance takes no new work just now. Leave the work to another, or wait with `untilOpen`. */
export class HoldRefused extends Error {
  override readonly name = 'HoldRefused';
  readonly why: Notice['why'];

  constructor({ why }: Notice) {
    super(`This instance takes no new work: ${why}.`);
    this.why = why;
  }
}

/** Keeps an instance from being scaled in while work of your own runs on it. */
export interface Fence {
  /**
   * Runs `work` under a confirmed hold, and settles as it does. Rejects with a `HoldRefused`, without calling it, if the
   * instance may be terminated. A cordon refuses nothing: stop fetching work when `draining` is aborted.
   */
  hold<Result>(work: (context: WorkContext) => Result): Promise<Awaited<Result>>;
  /** Aborted, with a `Notice`, when the instance should take no new work. A new signal follows if it may again. */
  readonly draining: AbortSignal;
  /** Resolves with true when the instance may take work, at once if it may now, and with false once closed. */
  untilOpen(): Promise<boolean>;
  /** Refuses new holds, gives the running ones a `shutdown` notice and waits for them, and ends the heartbeats. */
  close(): Promise<void>;
}

/** A call to `hold` that waits for the thread's answer. */
interface Ticket {
  work(context: WorkContext): unknown;
  resolve(result: never): void;
  reject(error: unknown): void;
}

export async function openFence(
  role: ThreadRole,
  given: Omit<Caller, 'perform' | 'draining' | 'aborting'>,
): Promise<Fence> {
  const closing = new AbortController();
  const changes = new ChangeSignal();
  const tickets = new Map<number, Ticket>();
  const started = Promise.withResolvers<void>();
  let draining = new AbortController();
  let issued = 0;

  function take(ticket: number): Ticket | undefined {
    const taken = tickets.get(ticket);
    tickets.delete(ticket);
    return taken;
  }

  function onNews(news: FenceNews): void {
    if (news.kind === 'refused') {
      take(news.ticket)?.reject(new HoldRefused(news.notice));
      return;
    }
    if (news.notice) draining.abort(news.notice);
    else if (draining.signal.aborted && !closing.signal.aborted) draining = new AbortController();
    started.resolve();
    changes.announce();
  }

  const perform: Caller['perform'] = async (task, { onDrain, report }) => {
    const ticket = task.kind === 'hold' ? take(task.ticket) : undefined;
    const notices = new JobNotices();
    onDrain((notice) => notices.post(notice));
    const tellIfClosing = (): boolean => closing.signal.aborted && notices.post({ why: 'shutdown' });
    tellIfClosing();
    const unsubscribe = changes.on(tellIfClosing);
    const working = (async () => ticket?.work({ ...notices.context, report }))();
    ticket?.resolve(working as never);
    await working.finally(unsubscribe);
  };

  function shut(): void {
    closing.abort();
    draining.abort({ why: 'shutdown' } satisfies Notice);
    changes.announce();
  }

  const host = new ThreadHost(role, { ...given, perform, onNews, draining: closing.signal, aborting: closing.signal });
  const done = host.done.finally(() => {
    shut();
    for (const ticket of tickets.keys()) take(ticket)?.reject(new HoldRefused({ why: 'shutdown' }));
  });
  await Promise.race([started.promise, done]);

  return {
    hold: (work) =>
      new Promise((resolve, reject) => {
        if (typeof work !== 'function')
          throw new TypeError('hold takes a function, so that it can start it under the hold.');
        if (closing.signal.aborted) throw new HoldRefused({ why: 'shutdown' });
        tickets.set(++issued, { work, resolve, reject });
        host.post({ kind: 'hold', ticket: issued });
      }),
    get draining() {
      return draining.signal;
    },
    async untilOpen() {
      await changes.until(() => closing.signal.aborted || !draining.signal.aborted);
      return !closing.signal.aborted;
    },
    close() {
      shut();
      return done;
    },
  };
}
