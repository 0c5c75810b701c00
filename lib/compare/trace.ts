import { bisectLeft, cumsum, range, sort } from 'd3-array';
import { capacityLevels, type History, type Level, type Run, type Span, surplusInstanceMs } from './measure.ts';

export interface Row extends Span {
  readonly runs: readonly Run[];
}

/** What the page draws of one trial. `from` and `to` are the time that was measured. */
export interface Trace extends Span {
  readonly levels: readonly Level[];
  /** One row an instance, in order of termination. A large fleet is sampled evenly. */
  readonly rows: readonly Row[];
  readonly instances: number;
  readonly kills: number;
  /** The time by which the fleet has settled, apart from rebalancing. The charts end soon after it. */
  readonly settledAt: number;
}

const MAX_ROWS = 160;
const SHOWN_SURPLUS = 0.97;

export function buildTrace(history: History): Trace {
  const { instances, runs, workload, refresh } = history;
  const { from, to } = workload;
  const levels = capacityLevels(history);
  const runsByInstance = Map.groupBy(runs, ({ instance }) => instance);
  const all = sort(
    instances.map((life, index) => ({ ...life, runs: runsByInstance.get(index) ?? [] })),
    (row) => row.to,
    (row) => row.from,
  );
  const shown = Math.min(all.length, MAX_ROWS);
  const surplus = cumsum(levels, (level) => surplusInstanceMs([level]));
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
