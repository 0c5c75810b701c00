import { bisectLeft, cumsum, range, sort } from 'd3-array';
import {
  capacityLevels,
  type Figures,
  type History,
  type Level,
  measuredMs,
  type Run,
  type Span,
  surplusInstanceMs,
} from './measure.ts';

export interface Row {
  /** The instances that the row shows, one after another. */
  readonly lives: readonly Span[];
  readonly runs: readonly Run[];
}

/** What the page draws of one trial. `from` and `to` are the time that was measured. */
export interface Trace extends Span {
  /** With `scaling`, these are means over short periods, and `desired` is the instances that the running jobs would fill. */
  readonly levels: readonly Level[];
  /** A large fleet is sampled evenly from `allRows`. */
  readonly rows: readonly Row[];
  readonly allRows: number;
  readonly kills: number;
  /** The surplus, or with `scaling` the waste. */
  readonly excessMs: number;
  /** The time by which the fleet has settled, apart from rebalancing. The charts end soon after it. */
  readonly settledAt: number;
}

const MAX_ROWS = 160;
const SHOWN_SURPLUS = 0.97;
const PERIODS = 360;

function meanLevels({ instances, runs, workload: { to, slots } }: History): Level[] {
  const periodMs = to / PERIODS;
  const periods = range(PERIODS).map((index) => ({
    from: index * periodMs,
    to: (index + 1) * periodMs,
    billed: 0,
    desired: 0,
  }));
  function add(span: Span, key: 'billed' | 'desired', instances: number): void {
    for (const period of periods.slice(Math.floor(span.from / periodMs), Math.ceil(span.to / periodMs))) {
      period[key] += (instances * measuredMs(span, period)) / periodMs;
    }
  }
  for (const life of instances) add(life, 'billed', 1);
  for (const run of runs) add(run, 'desired', 1 / slots);
  return periods;
}

/** Puts each instance in the first row that is free at its launch, since thousands may come and go. */
function shareRows(lives: readonly (Span & Pick<Row, 'runs'>)[]): Row[] {
  const rows: (typeof lives)[number][][] = [];
  for (const life of sort(lives, ({ from }) => from)) {
    const free = rows.find((row) => (row.at(-1)?.to ?? 0) <= life.from);
    if (free) free.push(life);
    else rows.push([life]);
  }
  return rows
    .reverse()
    .map((row) => ({ lives: row.map(({ from, to }) => ({ from, to })), runs: row.flatMap(({ runs }) => runs) }));
}

/** @param scaled is whether the strategy sized its own fleet */
export function buildTrace(history: History, { billedMs, workMs, surplusMs }: Figures, scaled: boolean): Trace {
  const { instances, runs, workload, refresh } = history;
  const { from, to } = workload;
  const levels = scaled ? meanLevels(history) : capacityLevels(history);
  const runsByInstance = Map.groupBy(runs, ({ instance }) => instance);
  const lives = instances.map((life, index) => ({ ...life, runs: runsByInstance.get(index) ?? [] }));
  const all = scaled
    ? shareRows(lives)
    : sort(
        lives,
        (life) => life.to,
        (life) => life.from,
      ).map(({ runs, ...life }) => ({ lives: [life], runs }));
  const shown = Math.min(all.length, MAX_ROWS);
  const surplus = cumsum(levels, (level) => surplusInstanceMs([level]));
  const total = surplus.at(-1) ?? 0;
  const nearlyAll = total > 0 ? (levels[bisectLeft(surplus, SHOWN_SURPLUS * total)]?.to ?? to) : from;
  return {
    from,
    to,
    levels,
    rows: range(shown).map((index) => all[Math.floor((index * all.length) / shown)] as Row),
    allRows: all.length,
    excessMs: scaled ? billedMs - workMs : surplusMs,
    kills: runs.filter(({ killed }) => killed).length,
    settledAt: Math.max(nearlyAll, workload.desired.at(-1)?.at ?? 0, from + (refresh?.tookMs ?? 0)),
  };
}
