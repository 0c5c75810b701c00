// What each reason for keeping an instance means to an operator, and what to do about it.
import { join } from 'shlex';
import type { KeepReason } from '../core/reasons.ts';

export interface Advice {
  /** A fixed name to filter on. */
  readonly reason: string;
  readonly message: string;
  readonly fix: string;
}

/** A command to paste. A name with a space or a quote in it stays one word. */
export const autoScalingCommand = (action: string, group: string, ...rest: string[]): string =>
  join(['aws', 'autoscaling', action, '--auto-scaling-group-name', group, ...rest]);

export const unprotectCommand = (group: string, ids: readonly string[]): string =>
  autoScalingCommand('set-instance-protection', group, '--no-protected-from-scale-in', '--instance-ids', ...ids);

export const resumeCommand = (group: string, process: string): string =>
  autoScalingCommand('resume-processes', group, '--scaling-processes', process);

export const FAILING = {
  message: 'Its worker has failed several different jobs in a row, so it takes jobs slowly until one succeeds.',
  fix: "Read the job-failed lines in that worker's log. If the instance is broken: idlefence replace ID",
} as const;

const WAIT = 'Nothing: a later call takes it when its turn comes.';
const AGAIN = 'Run the command again.';
const GIVE_UP = 'If nothing of value runs there: idlefence replace --force ID';

const KEPT: Record<KeepReason, readonly [message: string, fix: string]> = {
  busy: ['It has a hold, so work may be running there.', 'To have it take no new work: idlefence drain ID'],
  cordoned: ['It takes no new work, and is finishing what it runs.', 'Wait: it can go once its last hold ends.'],
  unknown: [
    'No worker has written a record for it, so nothing shows that it is idle.',
    `If it has finished booting, start \`idlefence run\` or \`idlefence agent\` there, with this table. ${GIVE_UP}`,
  ],
  silent: [
    'Its heartbeat is overdue, so nothing shows that it is idle.',
    `Start its worker again, and check its clock and its route to DynamoDB. By default the reconciler replaces it after 30 minutes. ${GIVE_UP}`,
  ],
  'orphaned-hold': [
    'It is held by a process that has stopped heartbeating. Its job may still be running.',
    `Start the worker or agent again, which clears a hold whose processes have ended, or reboot it. ${GIVE_UP}`,
  ],
  unreadable: [
    'Its record is damaged, or of a later format.',
    'Upgrade the functions and this command to the version that the workers run.',
  ],
  unread: ['DynamoDB did not get to its record.', `${AGAIN} If it lasts, look for throttling on the table.`],
  unconfirmed: ['Its claim was not confirmed in time.', AGAIN],
  paused: ['The group is paused.', 'idlefence resume'],
  'held-back': ['Its termination is saved, to give the instance refresh time for the busy ones.', WAIT],
  'outlasts-refresh': [
    "Its jobs are not expected to end within the instance refresh's hour, so the refresh may fail.",
    'Use a roll-out that has no such limit: idlefence replace ID',
  ],
  'passed-over': [
    'The policy answered with it, and Auto Scaling did not take it. It is offered again after a pause of up to an hour.',
    'Look for scale-in protection or a suspended process: idlefence doctor',
  ],
  'rebalance-stalled': [
    'Replacements are not launching, so rebalancing waits.',
    "Read the group's activity history for the failed launch.",
  ],
  leaving: ['An earlier call answered with it.', 'Nothing: Auto Scaling terminates it, or the claim lapses.'],
  'not-suggested': ['Auto Scaling is not asking for it.', WAIT],
  'too-young': ['It may be a replacement that has just been launched.', WAIT],
  'too-heavy': ['It counts for more capacity than the group is to lose.', 'Lower the desired capacity further.'],
  'other-zone': [
    'It is not in a zone and purchase option that the group is to shrink in.',
    'Wait, or turn strictZones off.',
  ],
  'over-budget': ['As many instances are on their way out as the budget allows.', 'Wait, or raise the budget.'],
  'not-needed': ['It is free to go, but other instances come first.', 'To have it go first: idlefence drain ID'],
  'not-examined': ['The policy found enough without reading it.', 'To have it go first: idlefence drain ID'],
};

const RULE_FIX = 'If it should go, change what the rule looks at, such as a label, or take the rule out.';

/** @param reason one of ours, or a rule's name */
export function adviceFor(reason: string, id: string): Advice {
  if (!Object.hasOwn(KEPT, reason)) return { reason, message: `The rule ${reason} keeps it.`, fix: RULE_FIX };
  const [message, fix] = KEPT[reason as KeepReason];
  return { reason, message, fix: fix.replace(/\bID\b/, () => id) };
}
