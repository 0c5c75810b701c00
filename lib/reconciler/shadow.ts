// Shadow mode. A worker that is killed can report nothing, and the policy is not asked. But the worker's hold stays in
// the record (rule 4), and the reconciler finds it there once EC2 says that the instance is terminated.
import { instanceIdOf, SHADOW_METRICS } from '../core/names.ts';
import { HOUR } from '../core/timing.ts';
import { type InstanceRecord, isHeld, jobsOn } from '../fence/record.ts';
import type { Step } from './step.ts';

/** EC2 reports a terminated instance for about an hour, so no record is found later than that. */
const HISTORY_MS = 2 * HOUR;
const TERMINATING = /^Terminating EC2 instance: (i-[\w-]+)/;
/**
 * No policy delays a termination for health or a Spot interruption, and a hook only sometimes does. The match begins
 * at "in response to", since the text before that can hold the names of the user's own alarms.
 */
const BEYOND_HELP = /in response to an? [\w ]*(health|interrupt)/i;

/** Publishes how many jobs died with these instances, and how many of them need not have. */
export async function countKilled(step: Step, terminated: readonly InstanceRecord[]): Promise<void> {
  const { autoScaling, log, publish } = step.services;
  const { group } = step.settings;
  const held = terminated.filter(isHeld);
  publish(group, { [SHADOW_METRICS.killed]: held.reduce((sum, record) => sum + jobsOn(record), 0) });

  const history =
    held.length > 0 ? await step.call(() => autoScaling.activitiesSince(group, step.now - HISTORY_MS)) : [];
  const terminations = new Map(history.map((one) => [TERMINATING.exec(one.description)?.[1], one]));
  let savable = 0;
  for (const record of held) {
    const instanceId = instanceIdOf(record.arn);
    const { cause, startedAt = 0 } = terminations.get(instanceId) ?? {};
    const jobs = jobsOn(record);
    // A worker that was silent before the termination began had probably lost its jobs already.
    const holds = Object.fromEntries(Object.entries(record.holds).filter(([, { silentAt }]) => startedAt < silentAt));
    const saved = cause === undefined || BEYOND_HELP.test(cause) ? 0 : jobsOn({ holds });
    savable += saved;
    const message = `Jobs that a termination killed: ${jobs}. idlefence would have saved ${saved}.`;
    log({ level: 'warn', event: 'jobs-killed', message, instanceId, jobs, savable: saved, cause });
  }
  publish(group, { [SHADOW_METRICS.savable]: savable });
}
