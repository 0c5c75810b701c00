// `idlefence local`: a fleet that stays as it is until an operator changes it, and events that fit it.
import type { AutoScalingScaleInEvent } from 'aws-lambda';
import { systemRuntime } from '../aws/runtime.ts';
import { CAUSES, type Cause } from '../core/names.ts';
import { HOUR, SECOND } from '../core/timing.ts';
import { withoutCordon } from '../fence/annotations.ts';
import type { Store } from '../fence/ports.ts';
import type { InstanceRecord } from '../fence/record.ts';
import { Table } from '../fence/table.ts';
import { withoutClaim } from '../fence/transitions.ts';
import { seededRandom } from '../sim/virtual-time.ts';
import { type Cloud, startCloud } from './cloud.ts';
import { type Bridge, routeContainersTo } from './containers.ts';
import { type FencedFleet, startFencedFleet } from './control-plane.ts';
import { serveControls } from './controls.ts';
import { type Endpoints, LOCAL_GROUP, LOCAL_TABLE, loopbackSettings } from './environment.ts';
import { type LocalFleet, type LocalInstance, ZONES } from './fleet.ts';
import { EVENT_FILES, FILES, type FleetFolder, takeFolder } from './fleet-folder.ts';
import { type InstanceFacts, startMetadata } from './servers/metadata-server.ts';

const WANTED = 2;
const ENDLESS_SECONDS = (365 * 24 * HOUR) / SECOND;
const LOOK_MS = 250;
const SAMPLE_MESSAGES = [1, 2, 3].map((sample) => JSON.stringify({ sample }));

export interface ServeOptions {
  readonly idle: number;
  readonly busy: number;
  readonly folder: string;
  readonly dynamodbPort?: number;
  /** A Docker network to whose containers DynamoDB is served too. */
  readonly bridge?: Bridge;
  /** How long a claim or a cordon is left in place. */
  readonly claimMs: number;
  readonly signal: AbortSignal;
  onReady(facts: ServedFleet): void;
  onView(instances: readonly LocalInstance[]): void;
}

export interface ServedFleet {
  readonly group: string;
  readonly table: string;
  readonly endpoints: Cloud['endpoints'] & FencedFleet['endpoints'];
  readonly instances: readonly Omit<LocalInstance, 'run'>[];
  /** The path of the event file for each cause. */
  readonly events: Readonly<Record<Cause, string>>;
  readonly stateFile: string;
  /** The path of the file for `sam local invoke --env-vars`. */
  readonly samVariablesFile: string;
  /** An instance with no worker and a queue that nothing else reads, for a worker of the user's own. */
  readonly spare: {
    readonly id: string;
    readonly event: string;
    readonly settingsFile: string;
    readonly settings: Readonly<Record<string, string>>;
  };
}

const asJson = (value: unknown): string => JSON.stringify(value, undefined, 2);

/** Starts the busy instances before the idle ones, since a job goes to whichever worker is free. */
async function populate(fleet: LocalFleet, { idle, busy, signal }: ServeOptions): Promise<void> {
  fleet.group.setDesiredCapacity(busy);
  for (let job = 0; job < busy; job++) await fleet.send(ENDLESS_SECONDS);
  await fleet.until(() => fleet.busy === busy, signal);
  fleet.group.setDesiredCapacity(busy + idle);
  await fleet.until(() => fleet.up === busy + idle, signal);
}

/** Returns an event that suggests every instance, so that idle ones are among them however the zones are filled. */
function eventFor(fleet: LocalFleet, cause: Cause): AutoScalingScaleInEvent {
  const { Instances } = fleet.group.sampleEvent(cause, fleet.group.inServiceCapacity);
  return { ...fleet.group.sampleEvent(cause, WANTED), Instances };
}

/**
 * The spare instance has its own group. Otherwise the policy could answer its event with an idle instance of the fleet.
 */
const SPARE_GROUP = 'spare';

async function offerSpare(
  { cloud, fleet, folder }: { readonly cloud: Cloud; readonly fleet: LocalFleet; readonly folder: FleetFolder },
  { id, zone, market }: InstanceFacts,
  endpoints: Endpoints,
): Promise<ServedFleet['spare']> {
  const queue = await cloud.createQueue('jobs');
  for (const body of SAMPLE_MESSAGES) await queue.send(body);
  const { CDK_DISABLE_CLI_TELEMETRY: _unused, ...aws } = loopbackSettings(endpoints);
  const own = { IDLEFENCE_TABLE: LOCAL_TABLE, IDLEFENCE_QUEUE_URL: queue.url, IDLEFENCE_GROUP: SPARE_GROUP };
  // The short intervals let a worker learn of a claim soon, and stop soon after Ctrl-C.
  const settings = { ...own, IDLEFENCE_POLL_WAIT: '2s', IDLEFENCE_HEARTBEAT: '2s', ...aws };
  const exports = Object.entries(settings).map(([name, value]) => `export ${name}=${value}`);
  const place = { AvailabilityZone: zone, InstanceMarketOption: market };
  const event: AutoScalingScaleInEvent = {
    ...eventFor(fleet, 'SCALE_IN'),
    AutoScalingGroupName: SPARE_GROUP,
    CapacityToTerminate: [{ ...place, Capacity: 1 }],
    Instances: [{ ...place, InstanceId: id, InstanceType: 't4g.micro' }],
  };
  return {
    id,
    settings,
    event: folder.write(FILES.spareEvent, asJson(event)),
    settingsFile: folder.write(FILES.worker, ['unset AWS_PROFILE AWS_SESSION_TOKEN', ...exports].join('\n')),
  };
}

/**
 * Removes the policy's claims and cordons after `claimMs`, long before their lease ends. That is safe because nothing
 * acts on an answer to `invoke`. A claim that stayed through repeated calls would make the policy pass the instance
 * over.
 */
async function liftOldLeases(store: Store, records: readonly InstanceRecord[], claimMs: number): Promise<void> {
  const table = new Table({ ...systemRuntime, store });
  for (const record of records) {
    const now = systemRuntime.clock.now();
    const lease = record.claim ?? record.cordon;
    if (!lease || !CAUSES.some((cause) => cause === lease.cause)) continue;
    if (now - (record.claim?.firstAnsweredAt ?? record.cordon?.renewedAt ?? now) < claimMs) continue;
    await table.update(record, (latest) => withoutCordon(withoutClaim(latest, lease.id, now), lease.id));
  }
}

/** Runs until `signal` is aborted, and then ends all that it started and removes its files. */
export async function serveFleet(options: ServeOptions): Promise<void> {
  const { signal } = options;
  const cloud = await startCloud(options.dynamodbPort);
  const undo: (() => unknown)[] = [cloud.stop];
  try {
    const route = await routeContainersTo(cloud.endpoints.dynamodb, options.bridge);
    undo.push(route.stop);
    const settings = { IDLEFENCE_HEARTBEAT: '5s' };
    // A fixed seed gives the same instance ids every time, so that a saved event still fits.
    const random = seededRandom(1);
    const timings = { launchMs: 0, terminationMs: [0, 0] } as const;
    const fenced = await startFencedFleet(cloud, { name: LOCAL_GROUP, timings, settings, random });
    undo.push(fenced.stop);
    const { fleet, aliasArn } = fenced;
    const endpoints = { ...cloud.endpoints, ...fenced.endpoints };
    const controls = await serveControls(fleet);
    undo.push(controls.stop);
    const addresses = { ...endpoints, controls: controls.url, aliasArn, queueUrl: fleet.queue.url };
    const folder = takeFolder(options.folder, addresses);
    undo.push(folder.remove);
    const spare: InstanceFacts = {
      id: 'i-00000000000000000',
      zone: ZONES[0] as string,
      market: 'on-demand',
      launchedAt: Date.now(),
      group: SPARE_GROUP,
      targetState: 'InService',
    };
    const metadata = await startMetadata(spare);
    undo.push(metadata.stop);

    await populate(fleet, options);
    const events = CAUSES.map((cause) => [cause, folder.write(EVENT_FILES[cause], asJson(eventFor(fleet, cause)))]);
    const instances = (await fleet.view()).map(({ id, zone, state }) => ({ id, zone, state }));
    options.onReady({
      group: LOCAL_GROUP,
      table: LOCAL_TABLE,
      endpoints,
      instances,
      events: Object.fromEntries(events),
      stateFile: folder.stateFile,
      samVariablesFile: folder.write(FILES.samVariables, asJson(route.samVariables)),
      spare: await offerSpare({ cloud, fleet, folder }, spare, { ...endpoints, metadata: metadata.url }),
    });

    let offered = instances.map(({ id }) => id);
    async function look(): Promise<false> {
      options.onView(await fleet.view());
      const ids = fleet.group.inService.map(({ id }) => id);
      if (ids.join() !== offered.join()) {
        for (const cause of CAUSES) folder.rewrite(EVENT_FILES[cause], asJson(eventFor(fleet, cause)));
        offered = ids;
      }
      // A group above its desired capacity does act on answers, so its claims must stay.
      const settled = ids.length <= fleet.group.desiredCapacity;
      await liftOldLeases(cloud.store, await fleet.records([spare.id, ...(settled ? ids : [])]), options.claimMs);
      return false;
    }
    await fleet.until(look, signal, LOOK_MS);
  } catch (error) {
    if (error !== signal.reason) throw error;
  } finally {
    for (const step of undo.toReversed()) await step();
  }
}
