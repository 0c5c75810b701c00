import { bisectLeft, cumsum, range, sort } from 'd3-array';
import { type History, type Level, levelsOf, type Run, type Span, surplusOf } from './measure.ts';

export interface Row extends Span {
  readonly runs: readonly Run[];
}

/** What the page draws of one trial. `from` and `to` are the time that was measured. */
export interface Trace extends Span {
  readonly levels: readonly Level[];
  /** Those that went first come first. A large fleet is sampled evenly. */
  readonly rows: readonly Row[];
  readonly instances: number;
  readonly kills: number;
  /** After this, nothing is left to see but the small moves of rebalancing. */
  readonly settledAt: number;
}

const MOST_ROWS = 160;
const SHOWN_SURPLUS = 0.97;

export function traceOf(history: History): Trace {
  const { instances, runs, workload, refresh } = history;
  const { from, to } = workload;
  const levels = levelsOf(history);
  const runsOf = Map.groupBy(runs, ({ instance }) => instance);
  const all = sort(
    instances.map((life, index) => ({ ...life, runs: runsOf.get(index) ?? [] })),
    (row) => row.to,
    (row) => row.from,
  );
  const shown = Math.min(all.length, MOST_ROWS);
  const surplus = cumsum(levels, (level) => surplusOf([level]));
  const total = surplus.at(-1) ?? 0;
  const nearlyAll = total > 0 ? (levels[bisectLeft(surplus, SHOWN_SURPLUS * total)]?.to ?? to) : from;
  return {
    from,
    to,
    levels,
    rows: range(shown).map((index) => all[Math.floor((index * all.length) / shown)] as Row),
    instances: all.length,
    kills: runs.filter(({ killed }) => killed).length,
    settledAt: Math.max(nearlyAll, workload.desired.at(-1)?.at ?? 0, from + (refresh?.tookMs ?? 0)),
  };
}
