// `idlefence local -- CMD`: a local fleet of the user's own worker, which `idlefence local send` and its like steer.
import { systemRuntime } from '../aws/runtime.ts';
import { sleep } from '../core/clock.ts';
import { SettingError } from '../core/errors.ts';
import { instanceIdOf } from '../core/names.ts';
import type { LogEntry } from '../core/ports.ts';
import { SECOND } from '../core/timing.ts';
import { type InstanceRecord, isHeld } from '../fence/record.ts';
import type { Instance } from '../sim/auto-scaling.ts';
import { seededRandom } from '../sim/virtual-time.ts';
import { startCloud } from './cloud.ts';
import { type FencedFleet, startFencedFleet } from './control-plane.ts';
import { serveControls } from './controls.ts';
import { type Endpoints, LOCAL_GROUP, LOCAL_TABLE } from './environment.ts';
import { takeFolder } from './fleet-folder.ts';
import { UserMachine, type UserWorker } from './user-machine.ts';

const LOOK_MS = SECOND / 2;
/** On AWS the reconciler runs once a minute, which is long to wait for each step of a rehearsal. */
const PASS_MS = 5 * SECOND;
/** These short intervals let a worker learn of a cordon soon, and stop polling soon. */
const QUICK_SETTINGS = { IDLEFENCE_HEARTBEAT: '2s', IDLEFENCE_POLL_WAIT: '2s' };

export interface RehearsalOptions {
  /** The whole worker, with its arguments. */
  readonly words: readonly string[];
  /** The `IDLEFENCE_*` variables that the user has chosen for it. */
  readonly settings: Readonly<Record<string, string>>;
  readonly instances: number;
  readonly folder: string;
  readonly dynamodbPort?: number;
  readonly signal: AbortSignal;
  onReady(facts: Rehearsal): void;
  /** Gets a line that an instance has printed. */
  onOutput(id: string, line: string): void;
  /** The instance's worker has ended by itself. */
  onExit(id: string): void;
  /** Gets a sentence about the fleet. `source` is an instance's id, `fleet` or `reconciler`. */
  onEvent(source: string, message: string): void;
}

export interface Rehearsal {
  readonly group: string;
  readonly table: string;
  readonly queueUrl: string;
  readonly endpoints: Endpoints;
  readonly instances: readonly Pick<Instance, 'id' | 'zone'>[];
  readonly stateFile: string;
}

function describeInstance({ state, version }: Instance, record: InstanceRecord | undefined): string {
  const work = record ? (isHeld(record) ? 'busy' : 'idle') : 'no worker yet';
  const restraint = record?.claim ? ', claimed' : record?.cordon ? ', cordoned' : '';
  return `${state} on version ${version}, ${work}${restraint}.`;
}

/** Tells of each change of an instance, and of what the reconciler does, until `signal` is aborted. */
async function watch(
  { fleet, reconciler }: FencedFleet,
  options: RehearsalOptions,
  signal: AbortSignal,
  onRecord: () => void,
): Promise<void> {
  const shown = new Map<string, string>();
  const lastLogged = new Map<string, string>();
  function showLog({ event, message, instanceId }: LogEntry): void {
    const text = instanceId ? `${instanceId}: ${message}` : message;
    // An instance is in doubt while it boots, which its own line says already.
    if (event !== 'in-doubt' && lastLogged.get(event) !== text) options.onEvent('reconciler', text);
    lastLogged.set(event, text);
  }
  async function look(): Promise<false> {
    for (const entry of reconciler.logs.splice(0)) showLog(entry);
    const instances = fleet.group.instances;
    const records = await fleet.records(instances.map(({ id }) => id));
    if (records.length > 0) onRecord();
    const byId = new Map(records.map((record) => [instanceIdOf(record.arn), record]));
    const current = new Map(instances.map((one) => [one.id, describeInstance(one, byId.get(one.id))]));
    for (const id of new Set([...shown.keys(), ...current.keys()])) {
      const text = current.get(id);
      if (text !== shown.get(id)) options.onEvent(id, text ?? 'Terminated.');
      if (text) shown.set(id, text);
      else shown.delete(id);
    }
    return false;
  }
  async function pass(): Promise<false> {
    await reconciler.invoke();
    return false;
  }
  await Promise.all([
    fleet.until(look, signal, LOOK_MS),
    sleep(systemRuntime.clock, PASS_MS, signal).then(() => fleet.until(pass, signal, PASS_MS)),
  ]);
}

/** Runs until `signal` is aborted, and then ends all that it started and removes its files. */
export async function rehearse(options: RehearsalOptions): Promise<void> {
  const over = new AbortController();
  const signal = AbortSignal.any([options.signal, over.signal]);
  let hasStarted = false;
  const worker: UserWorker = {
    words: options.words,
    onLine: options.onOutput,
    onExit(id, how) {
      options.onExit(id);
      if (hasStarted) return options.onEvent(id, `The worker ${how}. It is started again in 10 s.`);
      const advice = 'A command that runs one job needs no --worker.';
      over.abort(new SettingError(`The worker on ${id} ${how} before its first heartbeat. ${advice}`));
    },
  };
  const cloud = await startCloud(options.dynamodbPort);
  const undo: (() => unknown)[] = [cloud.stop];
  try {
    const fenced = await startFencedFleet(cloud, {
      name: LOCAL_GROUP,
      timings: { launchMs: 0, terminationMs: [0, 0] },
      // Only a Spot instance looks for Spot notices.
      onDemandPercentage: 0,
      settings: { ...QUICK_SETTINGS, IDLEFENCE_GROUP: LOCAL_GROUP, ...options.settings },
      // A fixed seed gives the same instance ids every time, so that commands from the shell's history still fit.
      random: seededRandom(1),
      boot: (facts, endpoints, settings) => new UserMachine(facts, endpoints, settings, worker),
    });
    undo.push(fenced.stop);
    const { fleet, aliasArn } = fenced;
    const controls = await serveControls(fleet, (message) => options.onEvent('fleet', message));
    undo.push(controls.stop);
    const endpoints = { ...cloud.endpoints, ...fenced.endpoints };
    const queueUrl = fleet.queue.url;
    const { stateFile, remove } = takeFolder(options.folder, {
      ...endpoints,
      controls: controls.url,
      aliasArn,
      queueUrl,
    });
    undo.push(remove);

    fleet.group.setDesiredCapacity(options.instances);
    await fleet.until(() => fleet.machines.length >= fleet.group.desiredCapacity, signal);
    const instances = fleet.group.instances.map(({ id, zone }) => ({ id, zone }));
    options.onReady({ group: LOCAL_GROUP, table: LOCAL_TABLE, queueUrl, endpoints, instances, stateFile });
    await watch(fenced, options, signal, () => {
      hasStarted = true;
    });
  } catch (error) {
    if (error !== options.signal.reason) throw error;
  } finally {
    over.abort();
    for (const step of undo.toReversed()) await step();
  }
}
