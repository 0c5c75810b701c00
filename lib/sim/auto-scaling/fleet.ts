import type { Runtime } from '../../core/clock.ts';
import type { Market } from '../../core/names.ts';
import { type GroupShape, Spread } from './balance.ts';
import { Departures } from './departures.ts';
import {
  type Instance,
  type InstanceType,
  type LifecycleState,
  type MutableInstance,
  type TerminationReason,
  toTargetState,
  totalCapacity,
} from './instance.ts';
import type { Activity, GroupOptions, Timings } from './options.ts';

const ONE_TYPE: InstanceType = { instanceType: 't4g.micro', weight: 1 };

export interface InstanceSpec extends Partial<InstanceType> {
  readonly zone: string;
  /** @default 'on-demand' */
  readonly market?: Market;
  /** @default now */
  readonly launchedAt?: number;
}

/** A group's instances, and their launches. `Departures` handles their terminations. */
export class Fleet implements GroupShape {
  readonly activities: Activity[] = [];
  readonly zonesDown = new Set<string>();
  readonly onDemandPercentage: number;
  readonly departures: Departures;
  zones: readonly string[];
  desired = 0;
  /** The version of the launch template that it launches, and the newest that there is. */
  version = 1;
  latestVersion = 1;
  /** Launches pause for a while after one has failed. */
  launchesPaused = false;
  /** This includes detached instances, since they still run and can still be terminated. */
  readonly #members = new Map<string, MutableInstance>();
  readonly #runtime: Runtime;
  readonly #options: GroupOptions;
  readonly #timings: Timings;
  readonly #changed: () => void;
  #launches = 0;

  /** @param changed is called after each change that a timer makes. */
  constructor(runtime: Runtime, options: GroupOptions, timings: Timings, changed: () => void) {
    this.#runtime = runtime;
    this.#options = options;
    this.#timings = timings;
    this.#changed = changed;
    const record = (description: string, cause: string): void => {
      this.activities.push({ at: runtime.clock.now(), statusCode: 'Successful', description, cause });
    };
    this.departures = new Departures({ ...runtime, options, timings, members: this.#members, record, changed });
    this.zones = options.zones;
    this.onDemandPercentage = options.onDemandPercentage ?? 100;
  }

  get openZones(): string[] {
    return this.zones.filter((zone) => !this.zonesDown.has(zone));
  }

  find(id: string): MutableInstance | undefined {
    return this.#members.get(id);
  }

  inState(...states: readonly LifecycleState[]): MutableInstance[] {
    return [...this.#members.values()].filter(({ state }) => states.includes(state));
  }

  record(statusCode: Activity['statusCode'], description: string, statusMessage?: string): void {
    this.activities.push({ at: this.#runtime.clock.now(), statusCode, description, statusMessage });
  }

  /** Launches up to `target`, each time in the emptiest zone that can take it. */
  growTo(target: number, outgoing: readonly Instance[]): void {
    const active = this.inState('Pending', 'InService');
    let capacity = totalCapacity(active);
    if (capacity >= target || this.launchesPaused) return;
    const leaving = new Set(outgoing);
    const all = new Spread(this, active);
    const staying = new Spread(
      this,
      active.filter((member) => !leaving.has(member)),
    );
    const batch: MutableInstance[] = [];
    const refused = new Set<string>();
    while (capacity < target) {
      const market = staying.neediestMarket();
      const [zone] = this.openZones
        .filter((open) => !refused.has(`${open} ${market}`))
        .sort((a, b) => all.capacityIn(a) - all.capacityIn(b) || staying.capacityIn(a) - staying.capacityIn(b));
      if (zone === undefined) break;
      const member = this.#tryLaunch({ zone, market });
      if (!member) {
        refused.add(`${zone} ${market}`);
        continue;
      }
      batch.push(member);
      all.add(member);
      staying.add(member);
      capacity += member.weight;
    }
    this.#boot(batch, capacity < target && refused.size > 0);
  }

  /** Launches exactly these instances. A launch that fails is not tried in another zone. */
  launch(specs: readonly Required<Omit<InstanceSpec, 'launchedAt'>>[]): void {
    const batch = specs.flatMap((spec) => this.#tryLaunch(spec) ?? []);
    this.#boot(batch, batch.length < specs.length);
  }

  /** Adds an instance that is running already. */
  attach(spec: InstanceSpec): MutableInstance {
    const member = this.#create(spec);
    this.#enterService(member, member.launchedAt);
    return member;
  }

  /** Every termination passes through here, whatever its reason. */
  terminate(member: MutableInstance, reason: TerminationReason): void {
    this.departures.begin(member, reason);
  }

  #tryLaunch(spec: InstanceSpec & { readonly market: Market }): MutableInstance | undefined {
    const { zone, market } = spec;
    if (!this.#options.launchFails?.({ zone, market })) {
      return this.departures.leaveWarmPool(zone, market) ?? this.#create(spec);
    }
    this.record('Failed', 'Launching a new EC2 instance', `No ${market} capacity in ${zone}`);
    return undefined;
  }

  #create({ zone, market = 'on-demand', ...given }: InstanceSpec): MutableInstance {
    const { clock, random } = this.#runtime;
    const { name, instanceTypes = [] } = this.#options;
    const type = instanceTypes[this.#launches % instanceTypes.length] ?? ONE_TYPE;
    const hex = (value: number, digits: number): string => Math.floor(value).toString(16).padStart(digits, '0');
    const member: MutableInstance = {
      // An id starts with random digits, so that ids do not sort by age, and ends with a count that makes it unique.
      id: `i-0${hex(random.fraction() * 2 ** 40, 10)}${hex(++this.#launches, 6)}`,
      group: name,
      zone,
      market,
      instanceType: given.instanceType ?? type.instanceType,
      weight: given.weight ?? type.weight,
      launchedAt: given.launchedAt ?? clock.now(),
      version: this.version,
      state: 'Pending',
      ec2State: 'running',
      inServiceAt: undefined,
      protectedFromScaleIn: false,
      get targetState() {
        return toTargetState(this.state);
      },
    };
    this.#members.set(member.id, member);
    return member;
  }

  #boot(batch: readonly MutableInstance[], pause: boolean): void {
    const { clock } = this.#runtime;
    if (pause) {
      this.launchesPaused = true;
      clock.after(this.#timings.launchRetryMs, () => {
        this.launchesPaused = false;
        this.#changed();
      });
    }
    if (batch.length === 0) return;
    clock.after(this.#timings.launchMs, () => {
      for (const member of batch) {
        if (member.state !== 'Pending') continue;
        this.record('Successful', `Launching a new EC2 instance: ${member.id}`);
        this.#enterService(member, clock.now());
      }
      this.#changed();
    });
  }

  #enterService(member: MutableInstance, at: number): void {
    member.state = 'InService';
    member.inServiceAt = at;
    member.protectedFromScaleIn = this.#options.newInstancesProtected ?? false;
    this.#options.onLaunch?.(member);
  }
}
