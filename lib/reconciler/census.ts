// Publishes the fleet's counts, and names in the log the instances behind those that raise an alarm.
import { FLEET_METRICS } from '../core/names.ts';
import { SECOND, UNKNOWN_GRACE_MS } from '../core/timing.ts';
import { isPlaceholder } from '../fence/transitions.ts';
import { census, isDoubted, type Member } from '../fleet/members.ts';
import type { Step } from './step.ts';

const MOST_NAMED = 20;

/** Logs how many instances have a problem, and the first few ids. It logs nothing for none. */
export function warnOf(step: Step, event: string, problem: string, all: readonly { readonly id: string }[]): void {
  if (all.length === 0) return;
  const instances = all.slice(0, MOST_NAMED).map(({ id }) => id);
  step.services.log({ level: 'warn', event, message: `${problem}: ${all.length}.`, instances });
}

function reportJobs(step: Step, members: readonly Member[]): void {
  const { now, settings, services } = step;
  const ages = members
    .flatMap(({ id, oldestJobAt }) => (oldestJobAt === undefined ? [] : { id, ageMs: Math.max(0, now - oldestJobAt) }))
    .sort((a, b) => b.ageMs - a.ageMs);
  const failing = members.filter(({ failingSince }) => failingSince !== undefined);
  services.publish(settings.group, {
    [FLEET_METRICS.oldestJob]: Math.round((ages[0]?.ageMs ?? 0) / SECOND),
    [FLEET_METRICS.failing]: failing.length,
  });
  const overlong = ages.filter(({ ageMs }) => ageMs > settings.longestJobMs);
  warnOf(step, 'job-overlong', 'Instances with a job that has run for longer than the longest job should', overlong);
  warnOf(step, 'worker-failing', 'Instances whose worker has failed several different jobs in a row', failing);
}

/** An instance that has not had the time to start its worker is left out, also one that is back from a warm pool. */
export async function takeCensus(step: Step, all: readonly Member[]): Promise<void> {
  const { publish, log } = step.services;
  reportJobs(step, all);
  const unheard = all
    .filter(({ absent, record, condition }) => absent || condition === 'silent' || (record && isPlaceholder(record)))
    .map(({ id }) => id);
  const launches = await step.askEc2(unheard, (ec2, batch) => ec2.launchTimes(batch));
  const members = all.filter(({ id }) => step.now - (launches.get(id) ?? Number.NEGATIVE_INFINITY) >= UNKNOWN_GRACE_MS);
  publish(step.settings.group, census(members));
  const doubted = members.filter(isDoubted);
  if (doubted.length === 0) return;
  const instances = Object.fromEntries(doubted.slice(0, MOST_NAMED).map(({ id, condition }) => [id, condition]));
  const message = `Instances that are kept without being known to be busy: ${doubted.length}.`;
  log({ level: 'warn', event: 'in-doubt', message, instances });
}
