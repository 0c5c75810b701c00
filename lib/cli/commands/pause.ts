// `pause` and `resume`.
import * as v from 'valibot';
import { durationSchema } from '../../core/duration.ts';
import { autoScalingCommand } from '../../fleet/aws-commands.ts';
import { describePause } from '../../fleet/pause.ts';
import { setPaused, toPause } from '../../operator/pause.ts';
import { readFlag } from '../input.ts';
import { print, tell } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { connectToGroup } from '../target.ts';

export interface PauseOptions extends TargetOptions {
  readonly reason?: string;
  readonly for?: string;
}

const LONGEST_REASON = 200;
const reasonProblem = `must have from 1 to ${LONGEST_REASON} characters`;
const reasonSchema = v.pipe(
  v.string(),
  v.trim(),
  v.nonEmpty(reasonProblem),
  v.maxLength(LONGEST_REASON, reasonProblem),
);

export async function runPause(paused: boolean, options: PauseOptions): Promise<void> {
  const reason = options.reason === undefined ? undefined : readFlag('--reason', options.reason, reasonSchema);
  const forMs = options.for === undefined ? undefined : readFlag('--for', options.for, durationSchema('1s', '90d'));
  const target = await connectToGroup(options);
  const result = await setPaused(target.group, paused, target, { reason, forMs });
  const { group, changed, guarded } = result;
  const [pause, replaced] = [toPause(result), toPause(result.replaced)];
  // It may have been someone else's pause.
  if (replaced) tell(`Before this command, the group was paused ${describePause(replaced)}`);
  if (!pause) return print(options.json, result, `${group} ${changed ? 'is resumed' : 'was not paused'}.`);
  const suspend = autoScalingCommand('suspend-processes', group, '--scaling-processes', 'Terminate');
  const end = pause.until === undefined ? '`idlefence resume`' : 'then, or `idlefence resume`';
  const effect = guarded
    ? `Until ${end}, it does not scale in, and an instance refresh fails after an hour.`
    : `But it has no policy function, so Auto Scaling STILL scales it in. Run \`idlefence attach\`, or:\n  ${suspend}`;
  print(options.json, result, `${group} ${changed ? 'is' : 'has been'} paused ${describePause(pause)}\n${effect}`);
}
