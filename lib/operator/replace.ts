// Replaces named instances, a few at a time. All that it knows is in the group and the records, so it can be repeated.
import { sleep } from '../core/clock.ts';
import { isTransient, messageOf } from '../core/errors.ts';
import { capacityOf, type Group, type GroupInstance, isRetained } from '../core/group.ts';
import { instanceArn } from '../core/names.ts';
import { MINUTE } from '../core/timing.ts';
import { claimEach } from '../custom-resources/leavers.ts';
import { type InstanceRecord, jobsOn, type Reading } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { placeholderRecord } from '../fence/transitions.ts';
import type { SteeringServices } from './changes.ts';
import { type DrainState, isInDoubt, lookEveryMs, notInGroup, recordIn, setDrained, stateOf } from './drain.ts';
import { findGroup } from './policy-change.ts';
import { readAll, type TimedReading } from './readings.ts';

export interface Replacement {
  readonly id: string;
  /** `gone` had left the group, or was leaving, without this run's doing. */
  readonly state: DrainState | 'terminated';
  /** For a terminated instance: the jobs that `force` killed. */
  readonly jobs: number;
}

export interface ReplaceProgress {
  readonly instances: readonly Replacement[];
  /** The capacity that is awaited before more instances are taken out of work. */
  readonly missing: number;
  /** Other instances in service that have no live worker, and so do not make up for it. */
  readonly workerless: readonly string[];
}

export interface ReplaceRequest {
  readonly group: string;
  readonly ids: readonly string[];
  /** @default a tenth of the group, and at least 1 */
  readonly atOnce?: number;
  /** Takes instances that are in doubt too, and waits for no job. */
  readonly force?: boolean;
  readonly timeoutMs?: number;
  /** Asked once, before anything is changed. */
  confirm?(instances: readonly Replacement[]): Promise<boolean>;
  onProgress?(progress: ReplaceProgress): void;
}

export interface ReplaceResult extends ReplaceProgress {
  readonly group: string;
  readonly outcome: 'done' | 'timed-out' | 'incomplete' | 'declined';
}

interface Look extends ReplaceProgress {
  readonly group: Group;
  /** Those whose turn it is. */
  readonly turn: readonly GroupInstance[];
  readonly pending: number;
}

const SHARE_AT_ONCE = 0.1;
/** A roll-out lasts for hours, and should not end over a short outage. */
const PATIENCE_MS = 2 * MINUTE;

export function replace(request: ReplaceRequest, services: SteeringServices): Promise<ReplaceResult> {
  return new Rollout(request, services).run();
}

class Rollout {
  readonly #request: ReplaceRequest;
  readonly #services: SteeringServices;
  readonly #ids: ReadonlySet<string>;
  /** With the jobs killed. Auto Scaling may list an instance as in service for a moment longer. */
  readonly #terminated = new Map<string, number>();
  /** The jobs whose holds `force` has removed. */
  readonly #unheld = new Map<string, number>();

  constructor(request: ReplaceRequest, services: SteeringServices) {
    this.#request = request;
    this.#services = services;
    this.#ids = new Set(request.ids);
  }

  async run(): Promise<ReplaceResult> {
    const { clock } = this.#services;
    const { confirm, onProgress, timeoutMs = Number.POSITIVE_INFINITY } = this.#request;
    let look = await this.#look();
    await this.#refuseStrangers(look.group);
    const end = (outcome: ReplaceResult['outcome']): ReplaceResult => {
      const { group, instances, missing, workerless } = look;
      return { outcome, group: group.name, instances, missing, workerless };
    };
    if (confirm && look.pending > 0) {
      if (!(await confirm(look.instances))) return end('declined');
      look = await this.#look();
    }

    const dueAt = clock.monotonic() + timeoutMs;
    let wellAt = clock.monotonic();
    while (look.pending > 0) {
      if (clock.monotonic() >= dueAt) return end('timed-out');
      onProgress?.(look);
      const { turn, group } = look;
      // What has been seen is acted on once, even if the next look fails.
      look = { ...look, turn: [] };
      try {
        if (!(await this.#act(turn))) await sleep(clock, Math.min(lookEveryMs(group), dueAt - clock.monotonic()));
        look = await this.#look();
        if (turn.length > 0 || look.turn.length === 0) wellAt = clock.monotonic();
      } catch (error) {
        if (!isTransient(error) || clock.monotonic() - wellAt > PATIENCE_MS) throw error;
      }
    }
    return end(look.instances.some(isInDoubt) ? 'incomplete' : 'done');
  }

  /** An id that has left may be from an earlier run. One of another group is a mistake, as is a list of none known. */
  async #refuseStrangers({ name, account, instances }: Group): Promise<void> {
    const members = new Set(instances.map(({ id }) => id));
    const absent = [...this.#ids].filter((id) => !members.has(id));
    const arnOf = (id: string): string => instanceArn(account, id);
    const sightings = await readAll(absent.map(arnOf), this.#services.store, this.#services);
    const groupOf = (id: string): string | undefined => recordIn(sightings.get(arnOf(id)))?.group;
    const unheardOf = absent.filter((id) => groupOf(id) === undefined);
    const strangers =
      unheardOf.length === this.#ids.size ? unheardOf : absent.filter((id) => (groupOf(id) ?? name) !== name);
    if (strangers.length > 0) throw notInGroup(strangers, name);
  }

  async #look(): Promise<Look> {
    const { force = false } = this.#request;
    const group = await findGroup(this.#services.autoScaling, this.#request.group);
    const staying = group.instances.filter(
      (one) => (one.phase !== 'leaving' || isRetained(one)) && !this.#terminated.has(one.id),
    );
    const sightings = await readAll(
      staying.map(({ arn }) => arn),
      this.#services.store,
      this.#services,
    );
    const seen = new Map<string, TimedReading | undefined>(staying.map(({ id, arn }) => [id, sightings.get(arn)]));
    const describe = (id: string): Replacement => {
      const killed = this.#terminated.get(id);
      if (killed !== undefined) return { id, state: 'terminated', jobs: killed };
      const record = recordIn(seen.get(id));
      return { id, state: seen.has(id) ? stateOf(seen.get(id)) : 'gone', jobs: record ? jobsOn(record) : 0 };
    };

    // A replacement counts once its worker is heard from, so a broken image stops the roll-out.
    const serving = staying.filter(({ phase }) => phase === 'in-service');
    const workerless = serving.filter(({ id }) => !force && !this.#ids.has(id) && isInDoubt(describe(id)));
    const missing = Math.max(0, group.desiredCapacity - capacityOf(serving) + capacityOf(workerless));

    const mayGo = (one: Replacement): boolean => (force ? one.state !== 'unreadable' : !isInDoubt(one));
    const rank = ({ id }: GroupInstance): number =>
      (recordIn(seen.get(id))?.drain ? 0 : 2) + Number(describe(id).jobs > 0);
    const pending = staying
      .filter(({ id }) => this.#ids.has(id) && mayGo(describe(id)))
      .sort((a, b) => rank(a) - rank(b));
    const { atOnce = Math.max(1, Math.floor(SHARE_AT_ONCE * group.instances.length)) } = this.#request;
    // A retained instance counts for no capacity and has its successor, so it waits for no turn.
    const [retained, counted] = [pending.filter(isRetained), pending.filter((one) => !isRetained(one))];
    const lightest = counted.reduce((least, { weight }) => Math.min(least, weight), Number.POSITIVE_INFINITY);
    return {
      group,
      instances: [...this.#ids].map(describe),
      missing,
      workerless: workerless.map(({ id }) => id),
      turn: [...retained, ...counted.slice(0, Math.max(0, atOnce - Math.ceil(missing / lightest)))],
      pending: pending.length,
    };
  }

  /** Says whether any instance was terminated. */
  async #act(turn: readonly GroupInstance[]): Promise<boolean> {
    const { autoScaling, clock } = this.#services;
    const { group, force } = this.#request;
    const before = this.#terminated.size;
    const jobs = this.#unheld;
    function recordOf({ id, arn, zone }: GroupInstance, reading: Reading | undefined): InstanceRecord | undefined {
      if (force && reading?.kind === 'absent') return placeholderRecord({ arn, group, zone }, clock.now());
      if (reading?.kind !== 'found') return undefined;
      if (!force) return classify(reading, clock.now()) === 'idle' ? reading.record : undefined;
      if (!reading.record.claim) jobs.set(id, jobsOn(reading.record));
      // The operator's word stands in for rule 4's proof. Left in place, these would keep the hook waiting.
      return { ...reading.record, holds: {}, farewells: undefined };
    }

    await setDrained(group, turn, true, this.#services);
    // Rule 1: an instance is terminated here and nowhere else.
    for await (const { id } of claimEach(turn, 'REPLACE', recordOf, this.#services)) {
      await autoScaling.terminate(id).catch((cause: unknown) => {
        if (isTransient(cause)) throw cause;
        const left = jobs.get(id) ? 'Its jobs have lost their holds, and a scale-in may take it.' : 'It stays drained.';
        throw new Error(`${messageOf(cause)}\n${id} was not terminated. ${left} Run the command again.`, { cause });
      });
      this.#terminated.set(id, jobs.get(id) ?? 0);
    }
    return this.#terminated.size > before;
  }
}
