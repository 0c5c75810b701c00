// `pause` and `resume`.
import * as v from 'valibot';
import { durationSchema } from '../../core/duration.ts';
import { autoScalingCommand } from '../../fleet/aws-commands.ts';
import { describePause } from '../../fleet/pause.ts';
import { setPaused, toPause } from '../../operator/pause.ts';
import { readFlag } from '../input.ts';
import { print } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { connectToGroup } from '../target.ts';
import { present } from '../text.ts';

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
  const before = replaced && `Before this command, it was paused ${describePause(replaced)}`;
  const show = (...lines: (string | undefined)[]): void => print(options.json, result, present(lines).join('\n'));
  if (!pause) return show(`${group} ${changed ? 'is resumed' : 'was not paused'}.`, before);
  const suspend = autoScalingCommand('suspend-processes', group, '--scaling-processes', 'Terminate');
  const end = pause.until === undefined ? '`idlefence resume`' : 'then, or `idlefence resume`';
  const effect = guarded
    ? `Until ${end}, it does not scale in, and an instance refresh fails after an hour.`
    : `But it has no policy function, so Auto Scaling STILL scales it in. Run \`idlefence attach\`, or:\n  ${suspend}`;
  show(`${group} ${changed ? 'is' : 'has been'} paused ${describePause(pause)}`, before, effect);
}
