// Replaces named instances, a few at a time. It keeps no state but the records, so it can be interrupted and repeated.

import { sleep } from '../core/clock.ts';
import { isTransient, messageOf } from '../core/errors.ts';
import { type Group, type GroupInstance, isRetained, totalCapacity } from '../core/group.ts';
import { instanceArn } from '../core/names.ts';
import { MINUTE } from '../core/timing.ts';
import { type InstanceRecord, jobsOn } from '../fence/record.ts';
import { classify } from '../fence/state.ts';
import { readAll, Table } from '../fence/table.ts';
import { withoutHoldsByForce } from '../fence/transitions.ts';
import { claimEach } from '../fleet/claim-each.ts';
import { readMembers } from '../fleet/members.ts';
import { type DrainState, describeDrain, isDrainInDoubt, pollEveryMs, setDrained } from './drain.ts';
import type { OperatorServices } from './group.ts';
import { findGroup, notInGroup } from './group.ts';

export interface Replacement {
  readonly id: string;
  /** `gone` means that the instance had left or was leaving, and this run did not terminate it. */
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

interface ReplaceState extends ReplaceProgress {
  readonly group: Group;
  /** The instances to drain now, and to terminate once they are free. */
  readonly turn: readonly GroupInstance[];
  readonly pending: number;
}

const SHARE_AT_ONCE = 0.1;
/** A roll-out lasts for hours, and should not end over a short outage. */
const LONGEST_OUTAGE_MS = 2 * MINUTE;

export function replace(request: ReplaceRequest, services: OperatorServices): Promise<ReplaceResult> {
  return new Replacing(request, services).run();
}

class Replacing {
  readonly #request: ReplaceRequest;
  readonly #services: OperatorServices;
  readonly #ids: ReadonlySet<string>;
  /** The instances terminated so far, with the jobs killed on each. Auto Scaling may still list one as in service. */
  readonly #terminated = new Map<string, number>();
  /** The jobs whose holds `force` has removed. */
  readonly #erasedJobs = new Map<string, number>();

  constructor(request: ReplaceRequest, services: OperatorServices) {
    this.#request = request;
    this.#services = services;
    this.#ids = new Set(request.ids);
  }

  async run(): Promise<ReplaceResult> {
    const { clock } = this.#services;
    const { confirm, onProgress, timeoutMs = Number.POSITIVE_INFINITY } = this.#request;
    let current = await this.#read();
    await this.#refuseOutsiders(current.group);
    const end = (outcome: ReplaceResult['outcome']): ReplaceResult => {
      const { group, instances, missing, workerless } = current;
      return { outcome, group: group.name, instances, missing, workerless };
    };
    if (confirm && current.pending > 0) {
      if (!(await confirm(current.instances))) return end('declined');
      current = await this.#read();
    }

    const dueAt = clock.monotonic() + timeoutMs;
    let workedAt = clock.monotonic();
    while (current.pending > 0) {
      if (clock.monotonic() >= dueAt) return end('timed-out');
      onProgress?.(current);
      const { turn, group } = current;
      // If the next read fails, this turn is not taken again on outdated facts.
      current = { ...current, turn: [] };
      try {
        if (!(await this.#takeTurn(turn))) await sleep(clock, Math.min(pollEveryMs(group), dueAt - clock.monotonic()));
        current = await this.#read();
        if (turn.length > 0 || current.turn.length === 0) workedAt = clock.monotonic();
      } catch (error) {
        if (!isTransient(error) || clock.monotonic() - workedAt > LONGEST_OUTAGE_MS) throw error;
      }
    }
    return end(current.instances.some(isDrainInDoubt) ? 'incomplete' : 'done');
  }

  /**
   * An id that is not in the group may have been replaced by an earlier run. It is refused only if its record names
   * another group, or if nothing is known of any of the ids.
   */
  async #refuseOutsiders({ name, account, instances }: Group): Promise<void> {
    const members = new Set(instances.map(({ id }) => id));
    const absent = [...this.#ids].filter((id) => !members.has(id));
    const arnOf = (id: string): string => instanceArn(account, id);
    const readings = await readAll(this.#services, absent.map(arnOf));
    function groupOf(id: string): string | undefined {
      const reading = readings.get(arnOf(id))?.reading;
      return reading?.kind === 'found' ? reading.record.group : undefined;
    }
    const unheardOf = absent.filter((id) => groupOf(id) === undefined);
    const outsiders =
      unheardOf.length === this.#ids.size ? unheardOf : absent.filter((id) => (groupOf(id) ?? name) !== name);
    if (outsiders.length > 0) throw notInGroup(outsiders, name);
  }

  async #read(): Promise<ReplaceState> {
    const { force = false } = this.#request;
    const group = await findGroup(this.#services.autoScaling, this.#request.group);
    const staying = group.instances.filter(
      (one) => (one.phase !== 'leaving' || isRetained(one)) && !this.#terminated.has(one.id),
    );
    const members = new Map((await readMembers(this.#services, staying)).map((member) => [member.id, member]));
    const describe = (id: string): Replacement => {
      const killed = this.#terminated.get(id);
      return killed === undefined ? describeDrain(id, members.get(id)) : { id, state: 'terminated', jobs: killed };
    };

    // A replacement counts once its worker is heard from, so a broken image stops the roll-out.
    const serving = staying.filter(({ phase }) => phase === 'in-service');
    const workerless = serving.filter(({ id }) => !force && !this.#ids.has(id) && isDrainInDoubt(describe(id)));
    const missing = Math.max(0, group.desiredCapacity - totalCapacity(serving) + totalCapacity(workerless));

    const mayGo = (one: Replacement): boolean => (force ? one.state !== 'unreadable' : !isDrainInDoubt(one));
    // Instances that are drained already go first, and among the others the idle ones.
    const rank = ({ id }: GroupInstance): number =>
      (members.get(id)?.record?.drain ? 0 : 2) + Number(describe(id).jobs > 0);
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

  /** Drains the instances and terminates those that are free. It resolves with whether it has terminated any. */
  async #takeTurn(turn: readonly GroupInstance[]): Promise<boolean> {
    const { autoScaling, clock } = this.#services;
    const { group, force } = this.#request;
    const before = this.#terminated.size;
    const jobs = this.#erasedJobs;
    function prepare(record: InstanceRecord, { id }: GroupInstance): InstanceRecord | undefined {
      if (!force) return classify({ kind: 'found', record }, clock.now()) === 'idle' ? record : undefined;
      if (!record.claim) jobs.set(id, jobsOn(record));
      return withoutHoldsByForce(record);
    }

    await setDrained(group, turn, true, this.#services);
    for await (const claimed of claimEach(new Table(this.#services), turn, { group, cause: 'REPLACE', prepare })) {
      const id = claimed.instanceId;
      await autoScaling.terminate(claimed).catch((cause: unknown) => {
        if (isTransient(cause)) throw cause;
        const left = jobs.get(id) ? 'Its jobs have lost their holds, and a scale-in may take it.' : 'It stays drained.';
        throw new Error(`${messageOf(cause)}\n${id} was not terminated. ${left} Run the command again.`, { cause });
      });
      this.#terminated.set(id, jobs.get(id) ?? 0);
    }
    return this.#terminated.size > before;
  }
}
