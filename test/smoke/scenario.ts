import { setTimeout as delay } from 'node:timers/promises';
import { messageOf } from '../../lib/core/errors.ts';
import { MINUTE } from '../../lib/core/timing.ts';
import { type Endpoints, Fleet, type Outputs } from './fleet.ts';
import { Observer, type Pace } from './observer.ts';
import { EXPECTED_ACCESS, type Report } from './report.ts';
import { CHANGED_WORKER, ORIGINAL, SIZED_BY_HAND, type Variant, WITHOUT_POLICY } from './variant.ts';

export interface Smoke extends Pace {
  /** @default those that the SDK finds for itself */
  readonly endpoints?: Endpoints;
  /** Creates the stack, or updates it. */
  deploy(variant: Variant): Promise<Outputs>;
  isUpdating(): Promise<boolean>;
  destroy(): Promise<void>;
}

interface Run extends Smoke {
  readonly fleet: Fleet;
  readonly observer: Observer;
}

/** For the hook and the deletion. Only the scale-in is held up for all of `holdMs`. */
const LONGEST_LATER_HOLD_MS = 3 * MINUTE;

function checkAccess({ say }: Run, { access }: Report): void {
  for (const [attempt, expected] of Object.entries(EXPECTED_ACCESS)) {
    const actual = access?.[attempt as keyof typeof EXPECTED_ACCESS];
    if (actual !== expected) throw new Error(`For an instance, ${attempt} was ${actual}, not ${expected}.`);
    say(`ok: for an instance, ${attempt} is ${expected}`);
  }
}

async function rollOut({ fleet, observer, deploy, say }: Run, busy: Report): Promise<void> {
  await deploy(CHANGED_WORKER);
  await observer.until('deploying a changed worker retires the busy instance, and leaves it running', async () =>
    (await observer.beside(busy)).retired.includes(busy.instanceId),
  );
  const job = await observer.starts('second', 'a second instance takes a job');
  if (job.workerVersion !== CHANGED_WORKER.workerVersion) {
    throw new Error(`${job.instanceId} was launched after the update, and has the ${job.workerVersion} worker.`);
  }
  say('ok: the new instance has the changed worker');
  await observer.beside(busy);
  await observer.finishes(busy);
  await observer.until('the old instance is terminated', async () => (await observer.beside(job)).retired.length === 0);
  await observer.finishes(job);
  await observer.until('the group returns to zero by itself', async () => (await fleet.look()).instances.length === 0);
}

/** The scaler would undo a size that is set by hand, so this turns it off. It leaves one busy instance. */
async function scaleIn({ fleet, observer, deploy, holdMs }: Run): Promise<Report> {
  await deploy(SIZED_BY_HAND);
  await fleet.resize(2);
  const busy = await observer.starts('third', 'a job starts with scaling turned off');
  await observer.finishes(await observer.starts('fourth', 'the other instance takes a job'));
  await fleet.resize(1);
  await observer.until(
    'a scale-in takes the idle instance',
    async () => (await observer.beside(busy)).instances.length === 0,
  );
  await fleet.resize(0);
  await observer.lasts('the busy instance outlasts a desired capacity of 0', holdMs, () => observer.beside(busy));
  await fleet.resize(1);
  return busy;
}

/** With no policy, Auto Scaling chooses the busy instance, and only the hook stands between it and the job. */
async function turnPolicyOff({ fleet, observer, deploy, say, holdMs }: Run, job: Report): Promise<void> {
  await deploy(WITHOUT_POLICY);
  await observer.beside(job);
  if (await fleet.asksPolicy()) throw new Error('The group still has the policy that the update turned off.');
  say('ok: an update takes the policy off the group, and leaves the busy instance running');

  async function waitsOnHook(): Promise<boolean> {
    const { instances, waiting } = await fleet.look();
    if (waiting.includes(job.instanceId)) return true;
    if (instances.includes(job.instanceId)) return false;
    throw new Error(`The hook let ${job.instanceId} be terminated under its job.`);
  }
  await fleet.resize(0);
  await observer.until('a scale-in now chooses the busy instance, which waits on the hook', waitsOnHook);
  await observer.lasts('the hook waits for the job', Math.min(holdMs, LONGEST_LATER_HOLD_MS), waitsOnHook);
  await observer.finishes(job);
  await observer.until('the reconciler lets the instance go', async () => (await fleet.look()).waiting.length === 0);

  await deploy(CHANGED_WORKER);
  if (!(await fleet.asksPolicy())) throw new Error('The group lacks the policy that the update turned on.');
  say('ok: an update puts the policy back');
}

async function deleteUnderJob({ observer, holdMs }: Run, startDestroying: () => void): Promise<void> {
  const job = await observer.starts('last', 'a job starts before the stack is deleted');
  startDestroying();
  await observer.until('deleting the stack closes the group', async () => (await observer.beside(job)).closed);
  await observer.lasts('the deletion waits for the job', Math.min(holdMs, LONGEST_LATER_HOLD_MS), () =>
    observer.beside(job),
  );
  await observer.finishes(job);
}

/** Deploys, checks and destroys. Says whether all went well. It destroys also after a failure. */
export async function runSmoke(smoke: Smoke): Promise<boolean> {
  const failed = new AbortController();
  const fail = (error: unknown): void => {
    smoke.say(`FAILED: ${messageOf(error)}`);
    failed.abort();
  };
  async function deleteStack(): Promise<void> {
    // An update goes on in AWS after Ctrl-C has ended the CDK, and CloudFormation may refuse a deletion until it is over.
    while (await smoke.isUpdating().catch(() => false)) await delay(smoke.pollMs);
    await smoke.destroy();
    smoke.say('ok: the stack is deleted');
  }
  let destroyed: Promise<void> | undefined;
  const destroy = (): Promise<void> => {
    destroyed ??= deleteStack().catch(fail);
    return destroyed;
  };
  let fleet: Fleet | undefined;
  try {
    fleet = new Fleet(await smoke.deploy(ORIGINAL), smoke.endpoints);
    smoke.say('ok: the stack is deployed');
    const observer = new Observer(fleet, { ...smoke, signal: AbortSignal.any([smoke.signal, failed.signal]) });
    const run = { ...smoke, fleet, observer };
    const first = await observer.starts('first', 'one message starts an instance from zero');
    checkAccess(run, first);
    await rollOut(run, first);
    await turnPolicyOff(run, await scaleIn(run));
    await deleteUnderJob(run, () => void destroy());
  } catch (error) {
    if (!failed.signal.aborted) fail(error);
    // The deletion would wait for them.
    await fleet?.endAll().catch(fail);
  }
  await destroy();
  return !failed.signal.aborted;
}
