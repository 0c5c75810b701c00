// Computes a trial's figures from what happened in it. The functions are pure, and the same for every strategy.
import { mean, quantile, sum } from 'd3-array';
import type { RefreshStatus } from '../sim/auto-scaling/refresh.ts';
import type { Usage } from './network.ts';
import type { PeerSetting } from './peers/controllers.ts';
import type { Workload } from './workload.ts';

export interface Span {
  readonly from: number;
  readonly to: number;
}

export interface Run extends Span {
  /** `job` is an index into the workload's arrivals, and `instance` into the history's instances. */
  readonly job: number;
  readonly instance: number;
  readonly killed: boolean;
}

export interface History {
  readonly workload: Workload;
  /** Each instance is billed from its launch until it is off. */
  readonly instances: readonly Span[];
  /** The runs are in order of their start. */
  readonly runs: readonly Run[];
  readonly usage: Usage;
  /** The setting that the sweep chose, for a peer that sizes its own fleet. */
  readonly setting?: PeerSetting;
  readonly refresh?: { readonly status: RefreshStatus['status']; readonly tookMs: number };
  /** A roll-out that has not finished has no time. */
  readonly rollout?: { readonly tookMs?: number };
}

export interface Level extends Span {
  readonly billed: number;
  readonly desired: number;
}

export interface Figures extends Pick<History, 'usage' | 'setting' | 'refresh' | 'rollout'> {
  readonly jobs: number;
  readonly killed: number;
  /** Jobs that were started again although an earlier run was still going, or had finished. */
  readonly runTwice: number;
  readonly lostMs: number;
  /** Instance time within the time that is measured, launches included. */
  readonly billedMs: number;
  /** The time of the runs that were not killed, divided by an instance's slots. The rest of `billedMs` is waste. */
  readonly workMs: number;
  readonly surplusMs: number;
  readonly floorMs: number;
  readonly meanWaitMs: number;
  readonly p99WaitMs: number;
  /** The mean time to reach a lowered desired capacity. One that is never reached counts until the end of the trial. */
  readonly toDesiredMs?: number;
  readonly reached: boolean;
}

/** Returns how much of a span lies in the time that is measured. */
export const measuredMs = (span: Span, { from, to }: Span): number =>
  Math.max(0, Math.min(span.to, to) - Math.max(span.from, from));

export function capacityLevels({ instances, workload }: Pick<History, 'instances' | 'workload'>): Level[] {
  const events: { at: number; by?: number; capacity?: number }[] = [
    ...workload.desired,
    ...instances.flatMap(({ from, to }) => [
      { at: from, by: 1 },
      { at: to, by: -1 },
    ]),
  ].sort((a, b) => a.at - b.at);
  let [billed, desired] = [0, 0];
  return events.flatMap(({ at, by = 0, capacity }, index) => {
    billed += by;
    desired = capacity ?? desired;
    const to = events[index + 1]?.at ?? workload.to;
    return to > at ? { from: at, to, billed, desired } : [];
  });
}

export const surplusInstanceMs = (levels: readonly Level[]): number =>
  sum(levels, ({ from, to, billed, desired }) => Math.max(0, billed - desired) * (to - from));

/**
 * Returns the surplus that no strategy could avoid without killing a job. When the desired capacity changes, each
 * instance is billed at least until the jobs that it then runs have ended. Those beyond the new capacity are surplus.
 */
export function unavoidableSurplusMs({ runs, workload }: Pick<History, 'runs' | 'workload'>): number {
  const freeAt = new Map<number, number>();
  let next = 0;
  return sum(workload.desired, ({ at, capacity }, index) => {
    for (let run = runs[next]; run && run.from <= at; run = runs[++next]) {
      freeAt.set(run.instance, Math.max(run.to, freeAt.get(run.instance) ?? 0));
    }
    for (const [instance, time] of freeAt) if (time <= at) freeAt.delete(instance);
    const until = workload.desired[index + 1]?.at ?? workload.to;
    const beyondCapacity = [...freeAt.values()].sort((a, b) => b - a).slice(capacity);
    return sum(beyondCapacity, (time) => Math.min(time, until) - at);
  });
}

/** Counts the jobs that ran twice. The retry of a killed job is left out, since it is reported as a kill. */
function countRunTwice(runs: readonly Run[]): number {
  const neededFrom = new Map<number, number>();
  const twice = new Set<number>();
  for (const { job, from, to, killed } of runs) {
    const needed = neededFrom.get(job) ?? from;
    if (from < needed) twice.add(job);
    neededFrom.set(job, Math.max(needed, killed ? to : Number.POSITIVE_INFINITY));
  }
  return twice.size;
}

export function measure(history: History): Figures {
  const { workload, runs, usage, setting, refresh, rollout } = history;
  const { arrivals, desired, from, to } = workload;
  const levels = capacityLevels(history);
  const killed = runs.filter((run) => run.killed);
  const firstStarts = new Map(runs.toReversed().map((run) => [run.job, run.from]));
  const waits = arrivals.flatMap(({ at }, job) => (at < from ? [] : (firstStarts.get(job) ?? to) - at));

  const drops = desired.filter(({ capacity }, index) => capacity < (desired[index - 1]?.capacity ?? 0));
  const met = levels.filter((level) => level.billed <= level.desired);
  const tookMs = drops.map(({ at }) => (met.find((level) => level.from >= at)?.from ?? to) - at);
  return {
    usage,
    setting,
    refresh,
    rollout,
    jobs: waits.length,
    killed: killed.length,
    runTwice: countRunTwice(runs),
    lostMs: sum(killed, (run) => run.to - run.from),
    billedMs: sum(history.instances, (life) => measuredMs(life, workload)),
    workMs: sum(runs, (run) => (run.killed ? 0 : measuredMs(run, workload))) / workload.slots,
    surplusMs: surplusInstanceMs(levels),
    floorMs: unavoidableSurplusMs(history),
    meanWaitMs: mean(waits) ?? 0,
    p99WaitMs: quantile(waits, 0.99) ?? 0,
    toDesiredMs: mean(tookMs),
    reached: (met.at(-1)?.from ?? 0) >= (drops.at(-1)?.at ?? 0),
  };
}
