import type { Runtime } from '../../core/clock.ts';
import { SettingError } from '../../core/errors.ts';
import type { QueueFacts } from '../../core/ports.ts';
import { describeSetting, type WorkerSettings } from '../../core/settings.ts';
import type { WorkerState } from '../work.ts';
import type { QueueReader } from './reader.ts';
import type { Slots } from './slots.ts';

export type LoopSettings = Pick<WorkerSettings, 'queueWeights' | 'pollWaitMs'>;

export interface LoopParts extends Pick<WorkerState, 'keeper' | 'stats'> {
  /** One for each queue, in the user's order. */
  readonly readers: readonly QueueReader[];
  readonly slots: Slots;
  readonly draining: AbortSignal;
}

export const FEWEST_FIFO_RECEIVES = 5;

export function checkQueue({ fifo, maxReceives }: Pick<QueueFacts, 'fifo' | 'maxReceives'>, name: string): void {
  if (!fifo || maxReceives === undefined || maxReceives >= FEWEST_FIFO_RECEIVES) return;
  throw new SettingError(
    `The FIFO queue ${name} in ${describeSetting('queueUrl')} has a maxReceiveCount of ${maxReceives}. Raise it to ` +
      `${FEWEST_FIFO_RECEIVES} or more: handing a message back during a scale-in uses up a receive.`,
  );
}

/** Keeps the slots filled from the queues while the keeper has no notice. */
export class QueueLoop {
  readonly #runtime: Runtime;
  readonly #settings: LoopSettings;
  readonly #parts: LoopParts;
  /** The order in which the queues are asked. It is drawn anew whenever more messages have been received. */
  #order: { readonly readers: readonly QueueReader[]; readonly received: number } | undefined;
  /** The last look at the record that came before a receive. */
  #look: { readonly at: number; readonly received: number } | undefined;

  constructor(runtime: Runtime, settings: LoopSettings, parts: LoopParts) {
    this.#runtime = runtime;
    this.#settings = settings;
    this.#parts = parts;
  }

  /** Resolves once it has been told to drain and every poll, job and message has come to its end. */
  async run(): Promise<void> {
    const { clock } = this.#runtime;
    const { draining, keeper, readers } = this.#parts;
    const { changes } = keeper;
    let refusal: unknown;
    changes.announceOnAbort(draining);
    while (!draining.aborted) {
      await changes.until(() => draining.aborted || this.#refusal !== undefined || this.#next() !== undefined);
      refusal = this.#refusal;
      if (refusal) break;
      const reader = this.#next();
      if (reader?.waitForSlotsMs)
        await changes.untilOrAfter(clock, reader.waitForSlotsMs, () => !reader.waitForSlotsMs);
      if (!draining.aborted && this.#needsFreshLook(reader)) {
        await keeper.refreshIfStale();
        this.#look = { at: clock.monotonic(), received: this.#received };
      }
      const next = this.#next();
      // A long poll has a look of its own, even where a short one that was due first needed none.
      if (!draining.aborted && (next?.shortPolls || !reader?.shortPolls)) void next?.poll();
    }
    await changes.until(() => readers.every(({ isIdle }) => isIdle));
    for (const reader of readers) reader.endPause();
    if (refusal) throw refusal;
  }

  get #received(): number {
    return this.#parts.readers.reduce((count, { received }) => count + received, 0);
  }

  /** A worker that has begun to take jobs does not stop for one queue that refuses it. It logs that as an outage. */
  get #refusal(): unknown {
    return this.#received > 0 ? undefined : this.#parts.readers.find(({ refusal }) => refusal)?.refusal;
  }

  /** The queue to ask now. Each is asked only once those before it have turned out to have no work. */
  #next(): QueueReader | undefined {
    const { slots, keeper } = this.#parts;
    if (slots.available <= 0 || keeper.notice) return undefined;
    const first = this.#inOrder().find(({ isDue, hasTurn }) => isDue || hasTurn);
    return first?.isDue ? first : undefined;
  }

  /**
   * With weights, each queue draws an exponential wait at the rate of its weight. Of any set of queues that have work,
   * each then comes first in proportion to its weight. That holds across a fleet whose workers each run only a few jobs.
   */
  #inOrder(): readonly QueueReader[] {
    const { queueWeights } = this.#settings;
    const { readers } = this.#parts;
    if (!queueWeights) return readers;
    const received = this.#received;
    if (this.#order?.received !== received) {
      const waits = queueWeights.map((weight) => -Math.log(1 - this.#runtime.random.fraction()) / weight);
      const waitOf = (reader: QueueReader): number => waits[readers.indexOf(reader)] ?? 0;
      this.#order = { readers: readers.toSorted((a, b) => waitOf(a) - waitOf(b)), received };
    }
    return this.#order.readers;
  }

  /**
   * A claim that we have not seen would cost a message a receive, and an unseen cordon would take effect one job late.
   * Short polls that find nothing share one look for as long as a long poll would have lasted.
   */
  #needsFreshLook(reader: QueueReader | undefined): boolean {
    const { keeper, stats } = this.#parts;
    if (keeper.held && stats.jobsAreShort) return false;
    if (!reader?.shortPolls || this.#look?.received !== this.#received) return true;
    return this.#runtime.clock.monotonic() - this.#look.at >= this.#settings.pollWaitMs;
  }
}
