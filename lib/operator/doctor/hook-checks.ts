// The checks that `doctor` makes on the termination hook, and on what happens when it times out.
import ms from 'ms';
import { type Group, isRetained, retains, type TerminationHook } from '../../core/group.ts';
import { HOOK } from '../../core/names.ts';
import { HOUR, hookCapMs, SECOND, SHORTEST_HOOK_TIMEOUT_MS } from '../../core/timing.ts';
import { autoScalingCommand, retentionCommand } from '../../fleet/aws-commands.ts';
import { type Finding, fault, warning } from '../../fleet/findings.ts';
import type { Expected } from './expected.ts';

function checkRetention(group: Group, hook: TerminationHook): Finding[] {
  if (retains(group, hook)) return [];
  const risk = 'so a job is killed if the reconciler is down for one timeout, or the job outlasts the hook.';
  if (hook.abandons) {
    const fix = `idlefence attach turns it on. By hand: ${retentionCommand(group.name, 'retain')}`;
    return [fault('no-retention', `The group does not retain an instance whose hook times out, ${risk}`, fix)];
  }
  const fix = "Deploy with terminationHook.retainOnAbandon on, which is the construct's default.";
  return [warning('no-retention', `A timeout of the hook counts as CONTINUE, ${risk}`, fix)];
}

function checkTimeout(group: Group, { name, timeoutMs }: TerminationHook, jobMs: number): Finding[] {
  const neededMs = Math.max(SHORTEST_HOOK_TIMEOUT_MS, jobMs / 100);
  const seconds = String(Math.ceil(neededMs / SECOND));
  const command = autoScalingCommand('put-lifecycle-hook', group.name, '--lifecycle-hook-name', name);
  const raise = `Raise terminationHook.timeout to ${seconds} s or more. By hand: ${command} --heartbeat-timeout ${seconds}`;
  const timeout = `The hook's timeout of ${timeoutMs / SECOND} s`;
  if (jobMs > hookCapMs(Number.POSITIVE_INFINITY)) {
    const message = `Jobs take up to ${Math.round(jobMs / HOUR)} hours, and no hook waits for more than 48.`;
    return [
      fault(
        'job-outlasts-hook',
        message,
        'Have the group retain an instance whose hook times out, or split such jobs.',
      ),
    ];
  }
  if (hookCapMs(timeoutMs) < jobMs) {
    const [cap, job] = [hookCapMs(timeoutMs), jobMs].map((each) => ms(each, { long: true }));
    return [fault('hook-too-short', `${timeout} lets it wait ${cap} at most, and jobs take up to ${job}.`, raise)];
  }
  if (timeoutMs >= SHORTEST_HOOK_TIMEOUT_MS) return [];
  return [fault('hook-too-short', `${timeout} may run out between two passes of the reconciler.`, raise)];
}

export function checkHook(group: Group, hooks: readonly TerminationHook[], expected: Expected): Finding[] {
  const { hook: name = HOOK, longestJobMs = 0 } = expected;
  const hook = hooks.find((each) => each.name === name);
  const missing = (expected.hook ? fault : warning)(
    'no-hook',
    `There is no termination hook named ${name}, so a termination that asks no policy waits for no job.`,
    "Deploy with the construct's terminationHook on, or give --hook if yours has another name.",
  );
  const retained = group.instances.filter(isRetained);
  const kept = 'Kept running, and billed, since the hook timed out. The reconciler terminates each once it is free.';
  // A retained instance runs on past the hook's cap, so the length of jobs is then no concern.
  const jobMs = hook && retains(group, hook) ? 0 : longestJobMs;
  return [
    ...(hook ? [...checkTimeout(group, hook, jobMs), ...checkRetention(group, hook)] : [missing]),
    ...(retained.length > 0 ? [warning('retained', kept, 'idlefence explain ID says what keeps it.', retained)] : []),
  ];
}
