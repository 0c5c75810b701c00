// Finds a peer's best setting for one workload, with hindsight: the lowest bill that meets the target wait.
import { bisectRight, max, sum } from 'd3-array';
import { SettingError } from '../../core/errors.ts';
import { type History, measuredMs } from '../measure.ts';
import { noUsage } from '../network.ts';
import type { Scaling, Scenario } from '../scenario.ts';
import { drawWorkload, randomStream, type Workload } from '../workload.ts';
import { PEERS, type Peer, type PeerName, type PeerSetting } from './controllers.ts';
import { type FleetRun, runFleet } from './fleet.ts';

interface Attempt {
  readonly setting: PeerSetting;
  readonly run: FleetRun;
  readonly billedMs: number;
  /** How far the mean wait is above the target, or 0. */
  readonly missedByMs: number;
}

/** The minimum sizes that are tried, as multiples of the mean number of instances that the jobs fill. */
const MINIMUM_SIZES = [0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 4];
/** Headroom grows in steps of this share, from half a slot for each job. */
const STEP = 0.005;
const MOST_SLOTS_PER_JOB = 1000;

const isBetter = (one: Attempt, other: Attempt | undefined): boolean =>
  !other || (one.missedByMs - other.missedByMs || one.billedMs - other.billedMs) < 0;

/** Returns the values of a knob that adds headroom, in ascending order. */
function ladder(knob: Peer['headrooms'][number], busySlots: number, mostSlots: number): number[] {
  const values = knob === 'slotsPerJob' ? [0.5] : [-Math.floor(busySlots / 2)];
  const [most, next] =
    knob === 'slotsPerJob'
      ? [MOST_SLOTS_PER_JOB, (value: number) => Number((value * (1 + STEP)).toPrecision(4))]
      : [mostSlots, (value: number) => value + Math.max(1, Math.floor(STEP * Math.max(value, busySlots)))];
  for (let value = values[0] as number; value < most; values.push(value)) value = next(value);
  return values;
}

/**
 * Looks for the lowest of `count` rungs at which `judge` says "enough", in steps that double from `start` and then by
 * bisection. Returns the last rung that it tried.
 */
function lowestRung(count: number, start: number, judge: (rung: number) => 'enough' | 'short' | 'hopeless'): number {
  let [short, enough, rung] = [-1, count, start];
  for (let step = 2; ; step *= 2) {
    const verdict = judge(rung);
    if (verdict === 'enough') enough = rung;
    else short = rung;
    if (verdict === 'hopeless' || enough - short <= 1) return rung;
    if (enough === count) rung = Math.min(count - 1, rung + step);
    else rung = short < 0 ? Math.max(0, rung - step) : (short + enough) >> 1;
  }
}

/** Returns the most jobs that would run at once if none waited. */
function peakJobs({ arrivals }: Workload): number {
  const ends = Float64Array.from(arrivals, ({ at, lengthMs }) => at + lengthMs).sort();
  return max(arrivals, ({ at }, index) => index + 1 - bisectRight(ends, at)) ?? 0;
}

/** Returns a function that runs a peer at one setting. Every setting gets the same random numbers. */
function attemptsOf(peer: Peer, workload: Workload, scaling: Scaling, launchMs: number, seed: number) {
  const { arrivals, slots, from, to, desired } = workload;
  const first = arrivals.filter(({ at }) => at < from).length;
  return (setting: PeerSetting): Attempt => {
    const { slotsPerJob, spareSlots, minInstances } = setting;
    const instancesFor = (jobs: number): number =>
      Math.min(
        scaling.max,
        Math.max(minInstances, Math.min(1, jobs), Math.ceil((jobs * slotsPerJob + spareSlots) / slots)),
      );
    const instances = Math.max(desired[0].capacity, minInstances);
    const controller = peer.controller(instancesFor, setting, instances);
    const run = runFleet(workload, { instances, launchMs }, controller, randomStream(seed, 'queue'));
    let waitedMs = 0;
    for (let job = first; job < arrivals.length; job++)
      waitedMs += (run.startedAt[job] ?? to) - (arrivals[job]?.at ?? 0);
    const missedByMs = Math.max(0, waitedMs / (arrivals.length - first || 1) - scaling.targetWaitMs);
    return { setting, run, missedByMs, billedMs: sum(run.instances, (life) => measuredMs(life, workload)) };
  };
}

/**
 * For each idle time and minimum size that it tries, this finds the least headroom that meets the wait. It varies those
 * two in turn until neither lowers the bill. If nothing meets the wait, the result is the setting that comes closest.
 */
export function sweep(name: PeerName, scenario: Scenario, seed: number, onProgress?: (share: number) => void): History {
  const { scaling, slots } = scenario;
  if (!scaling) throw new SettingError(`${name} sizes its own fleet, so it needs a scenario with scaling.`);
  const peer = PEERS[name];
  const workload = drawWorkload(scenario, seed);
  const attempt = attemptsOf(peer, workload, scaling, scenario.launchMs, seed);
  const busySlots = sum(workload.arrivals, ({ lengthMs }) => lengthMs) / workload.to;
  const sizes = [1, 2, ...MINIMUM_SIZES.map((times) => Math.round((times * busySlots) / slots))];
  const allowed = (size: number): number => Math.min(scaling.max, Math.max(scaling.min, size));
  const neutral: PeerSetting = { slotsPerJob: 1, spareSlots: 0, minInstances: scaling.min, idleSeconds: 0 };
  // A fleet that is always large enough for the peak has the shortest wait, so no setting that costs more is of use.
  const forPeak = attempt({ ...neutral, minInstances: allowed(Math.ceil(peakJobs(workload) / slots)) });
  const knobs = {
    idleSeconds: peer.idleSeconds,
    minInstances: [...new Set(sizes.map(allowed))].sort((a, b) => a - b),
  };

  const bestWith = (headroom: Peer['headrooms'][number]): Attempt => {
    const rungs = ladder(headroom, busySlots, scaling.max * slots);
    const tried = new Set<string>();
    let best: Attempt | undefined;
    let rung = rungs.findIndex((value) => value >= neutral[headroom]);

    function tryOut(base: PeerSetting): void {
      const key = `${base.idleSeconds} ${base.minInstances}`;
      if (tried.has(key)) return;
      tried.add(key);
      rung = lowestRung(rungs.length, rung, (index) => {
        const one = attempt({ ...base, [headroom]: rungs[index] });
        if (!best || isBetter(one, best)) best = one;
        if (one.missedByMs === 0) return 'enough';
        // More headroom would only cost more.
        return one.billedMs >= (isBetter(best, forPeak) ? best : forPeak).billedMs ? 'hopeless' : 'short';
      });
    }
    for (let before: Attempt | undefined; !best || best !== before; ) {
      before = best;
      for (const [knob, values] of Object.entries(knobs)) {
        const base = best?.setting ?? neutral;
        for (const value of values) tryOut({ ...base, [knob]: value });
      }
    }
    return best;
  };

  const { setting, run } = peer.headrooms
    .map((headroom, index) => {
      const best = bestWith(headroom);
      onProgress?.((index + 1) / peer.headrooms.length);
      return best;
    })
    .reduce((best, one) => (isBetter(one, best) ? one : best), forPeak);
  return {
    workload,
    setting,
    usage: noUsage(),
    instances: run.instances.map(({ from, to }) => ({ from: Math.max(0, from), to })),
    runs: Array.from(run.startedAt, (from, job) => ({
      job,
      instance: run.ranOn[job] as number,
      from,
      to: Math.min(workload.to, from + (workload.arrivals[job]?.lengthMs ?? 0)),
      killed: false,
    })),
  };
}
