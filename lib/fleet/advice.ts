// The one table of advice: what each reason for keeping an instance means to an operator, and what to do about it.

import { describeSetting } from '../core/settings.ts';
import { isInDoubt } from '../fence/state.ts';
import type { KeepReason } from '../policy/reasons.ts';
import type { Finding } from './findings.ts';
import type { Member } from './members.ts';

type Reason = KeepReason | 'launching' | 'booting' | 'other-group' | 'failing';

const WAIT = 'Nothing: a later call takes it when its turn comes.';
const AGAIN = 'Run the command again.';
const GIVE_UP = 'If nothing of value runs there: idlefence replace --force ID';

/** `ID` in a fix stands for the instance. A last resort holds only for a group that idlefence already guards. */
const ADVICE: Record<Reason, readonly [message: string, fix: string, lastResort?: string]> = {
  launching: ['It is still launching, and has no record yet.', 'Run the command again once its worker has started.'],
  booting: [
    'It has just been launched, and its worker has not been heard from yet.',
    'Run the command again once it has booted.',
  ],
  'other-group': [
    'Its worker names another group, so the policy may not find it.',
    `Correct ${describeSetting('group')} there.`,
  ],
  failing: [
    'Its worker has failed several different jobs in a row, so it takes jobs slowly until one succeeds.',
    "Read the job-failed lines in that worker's log. If the instance is broken: idlefence replace ID",
  ],
  busy: ['It has a hold, so work may be running there.', 'To have it take no new work: idlefence drain ID'],
  cordoned: ['It takes no new work, and is finishing what it runs.', 'Wait: it can go once its last hold ends.'],
  unknown: [
    'No worker has written a record for it, so nothing shows that it is idle.',
    'If it has finished booting, start `idlefence run` or `idlefence agent` there, with this table.',
    GIVE_UP,
  ],
  silent: [
    'Its heartbeat is overdue or dated in the future, so nothing shows that it is idle.',
    'Start its worker again, and check its clock and its route to DynamoDB.',
    `By default the reconciler replaces it after 30 minutes. ${GIVE_UP}`,
  ],
  'orphaned-hold': [
    'It is held by a process that has stopped heartbeating. Its job may still be running.',
    'Start the worker or agent again, which clears a hold whose processes have ended, or reboot it.',
    GIVE_UP,
  ],
  unreadable: [
    'Its record is damaged, or of a later format.',
    'Upgrade the functions and this command to the version that the workers run.',
  ],
  unread: ['DynamoDB did not get to its record.', `${AGAIN} If it lasts, look for throttling on the table.`],
  unconfirmed: ['Its claim was not confirmed in time.', AGAIN],
  paused: ['The group is paused.', 'idlefence resume'],
  'rolling-out': [
    'A roll-out is under way. Rebalancing waits for it, and a scale-in waits while its replacements start.',
    'To watch it: idlefence replace --watch',
  ],
  'scaling-out': [
    'Rebalancing waits while the scaler keeps launching instances, since those go to the emptiest zones.',
    WAIT,
  ],
  'held-back': ['Its termination is saved, to give the instance refresh time for the busy ones.', WAIT],
  'outlasts-refresh': [
    "Its jobs are not expected to end within the instance refresh's hour, so the refresh may fail.",
    'Cancel the refresh, and use a roll-out that has no such limit: idlefence replace --outdated',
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

/** @param reason one of ours, or the name of a user's rule */
export function adviceFor(reason: string, { id = 'ID', lastResort = true } = {}): Finding & { readonly fix: string } {
  if (!Object.hasOwn(ADVICE, reason)) return { reason, message: `The rule ${reason} keeps it.`, fix: RULE_FIX };
  const [message, ...fixes] = ADVICE[reason as Reason];
  const fix = lastResort ? fixes.join(' ') : fixes[0];
  return { reason, message, fix: fix.replace(/\bID\b/, () => id) };
}

/** Why the policy could never let this instance go, however idle it is. `attach` and `doctor` both check for it. */
export function doubtAbout({ record, recordState }: Member, group: string): Reason | undefined {
  if (record && record.group !== group) return 'other-group';
  return isInDoubt(recordState) ? recordState : undefined;
}
