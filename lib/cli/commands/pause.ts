// `pause` and `resume`.
import { autoScalingCommand } from '../../fleet/aws-commands.ts';
import { setPaused } from '../../operator/pause.ts';
import { print } from '../output.ts';
import type { TargetOptions } from '../program/flags.ts';
import { connectToGroup } from '../target.ts';

export async function runPause(paused: boolean, options: TargetOptions): Promise<void> {
  const target = await connectToGroup(options);
  const result = await setPaused(target.group, paused, target);
  const { group, changed, guarded, pausedAt } = result;
  if (pausedAt === undefined)
    return print(options.json, result, `${group} ${changed ? 'is resumed' : 'was not paused'}.`);
  const since = changed ? 'is paused' : `has been paused since ${new Date(pausedAt).toISOString()}`;
  const suspend = autoScalingCommand('suspend-processes', group, '--scaling-processes', 'Terminate');
  const effect = guarded
    ? 'Until `idlefence resume`, it does not scale in, and an instance refresh fails after an hour.'
    : `But it has no policy function, so Auto Scaling STILL scales it in. Run \`idlefence attach\`, or:\n  ${suspend}`;
  print(options.json, result, `${group} ${since}. ${effect}`);
}
