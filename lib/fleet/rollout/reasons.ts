// What a roll-out is doing or waiting for, and why it has stopped. The names are stored and logged.
import type { Rollout } from '../rollout.ts';

const AGAIN = 'Fix or roll back the launch template, or run `idlefence replace --outdated` to try again.';

export const ROLLOUT_REASONS = {
  launching: 'Replacements are starting.',
  draining: 'Old instances are finishing their jobs.',
  checking: 'New workers have fallen silent, so no old instance is terminated for now.',
  kept: 'The old instances that are left must stay: a keep rule or scale-in protection holds them, or they have no live worker.',
  paused: 'It is paused. `idlefence replace --resume` goes on.',
  'group-paused': 'The group is paused. `idlefence resume` goes on.',
  refreshing: 'It waits for an instance refresh to end. Cancel the refresh to go on.',
  suspended: "It waits while the group's Launch or Terminate process is suspended.",
  'no-room': "The group's maximum size leaves no room to launch a replacement first. Raise it.",
  'no-budget': 'The budget for INSTANCE_REFRESH is 0, so no instance may go.',
  'not-launched': `The replacements were not launched. The group's activity history says why, or else the reconciler's log. ${AGAIN}`,
  'no-worker': `New instances did not start a worker in time. The group's health check grace period can allow more. ${AGAIN}`,
  'workers-died': `The workers on new instances fell silent. ${AGAIN}`,
  'jobs-failing': `New instances fail their jobs. ${AGAIN}`,
} as const;

export type RolloutReason = keyof typeof ROLLOUT_REASONS;

/** Nothing but a person is likely to end these waits, so a long one raises the alarm. */
export const BLOCKED: readonly (string | undefined)[] = ['suspended', 'no-room', 'no-budget'] satisfies RolloutReason[];

function describeState(rollout: Rollout): string {
  const { state, paused, startedAt, endedAt, progress, culprits = [] } = rollout;
  // The stored reason follows an operator's pause only at the next pass.
  const reason = paused && state === 'running' ? 'paused' : rollout.reason === 'paused' ? '' : (rollout.reason ?? '');
  const why = Object.hasOwn(ROLLOUT_REASONS, reason) ? ROLLOUT_REASONS[reason as RolloutReason] : reason;
  const undoing = endedAt === undefined ? ', and is undoing its changes' : '';
  if (state === 'done') return 'The roll-out is done.';
  if (state === 'cancelled') return `The roll-out was cancelled${undoing}.`;
  if (state === 'stopped') {
    return `The roll-out has stopped${undoing}. ${why}${culprits.length > 0 ? ` Seen on: ${culprits.join(', ')}.` : ''}`;
  }
  if (startedAt === undefined || !progress)
    return why || "The roll-out begins at the reconciler's next pass, within a minute.";
  const { old, draining, kept, ready } = progress;
  return `Rolling out: ${ready} new at work, ${old} old at work, ${draining} draining, ${kept} kept. ${why}`.trim();
}

/** A roll-out's state in a few sentences, for the log and the commands. */
export function describeRollout(rollout: Rollout): string {
  const { stranded } = rollout;
  if (!stranded) return describeState(rollout);
  return (
    `${describeState(rollout)} Instances that never started a worker may run other work, so they are left on standby, ` +
    `and are still billed. Check them, and terminate them with \`idlefence replace --force ${stranded.join(' ')}\`.`
  );
}
