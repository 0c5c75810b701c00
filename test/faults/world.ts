import type { Clock, Random, Runtime } from '../../lib/core/clock.ts';
import type { LogEntry } from '../../lib/core/ports.ts';
import { Dice } from './dice.ts';
import {
  type Breach,
  type Counted,
  type Fault,
  LONG_RUN_PATHS,
  type Occasion,
  PATHS,
  ROLLOUT_PATHS,
  SCALED_PATHS,
} from './names.ts';
import { drawPlan, type Plan } from './plan.ts';

export interface Violation {
  readonly breach: Breach;
  readonly detail: string;
  /** Since the trial began. */
  readonly atMs: number;
}

export type Tracer = (atMs: number, line: string) => void;

const ALL_PATHS = [...PATHS, ...LONG_RUN_PATHS, ...ROLLOUT_PATHS, ...SCALED_PATHS];

/** What all parts of one trial share: true time, chance, and the findings. */
export class World implements Runtime {
  readonly clock: Clock;
  readonly random: Random;
  readonly dice: Dice;
  readonly plan: Plan;
  readonly counts = new Map<Counted, number>();
  readonly violations: Violation[] = [];
  /** Adds a line to the trace. It is absent when there is no trace, so that `note?.()` builds no text. */
  readonly note: ((line: string) => void) | undefined;
  /** Faults happen only while this is set. */
  faultsOn = false;
  /** No more work or harm is to come, and the group must come to rest. */
  settling = false;
  readonly #repairs = new Set<() => void>();

  constructor({ clock, random }: Runtime, trace?: Tracer, oneQueue?: boolean) {
    this.clock = clock;
    this.random = random;
    this.dice = new Dice(random);
    this.plan = drawPlan(this.dice, oneQueue);
    this.note = trace && ((line) => trace(this.now, line));
  }

  get now(): number {
    return this.clock.monotonic();
  }

  /** The fault that strikes on this occasion, if one does. */
  draw<On extends Occasion>(on: On): Fault<On> | undefined {
    const { kinds, rate } = this.plan.faults[on];
    const fault = this.faultsOn && this.dice.chance(rate) ? this.dice.pick<Fault<On>>(kinds) : undefined;
    if (fault) this.count(fault);
    return fault;
  }

  /** Undoes a fault after a while, or when the faults stop if that is sooner. */
  repairAfter(delayMs: number, repair: () => void): void {
    const once = (): void => {
      if (this.#repairs.delete(once)) repair();
    };
    this.#repairs.add(once);
    if (Number.isFinite(delayMs)) this.clock.after(delayMs, once);
  }

  startFaults(): void {
    this.faultsOn = true;
    this.note?.('the faults begin');
  }

  stopFaults(): void {
    this.faultsOn = false;
    this.note?.('the faults stop');
    for (const repair of this.#repairs) repair();
  }

  count(name: Counted, times = 1): void {
    if (times > 0) this.counts.set(name, (this.counts.get(name) ?? 0) + times);
  }

  /** A log line shows that a path was reached. No checker relies on one. */
  logged(by: string, { event, message, instanceId = '' }: LogEntry): void {
    const path = ALL_PATHS.find((name) => name === event);
    if (path) this.count(path);
    this.note?.(`${by} logs ${event}: ${message} ${instanceId}`);
  }

  violate(breach: Breach, detail: string): void {
    this.note?.(`VIOLATION ${breach}: ${detail}`);
    this.violations.push({ breach, detail, atMs: this.now });
  }
}
