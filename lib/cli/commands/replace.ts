import { SettingError } from '../../core/errors.ts';
import { isDrainInDoubt } from '../../operator/drain.ts';
import { type Replacement, type ReplaceProgress, replace } from '../../operator/replace.ts';
import { askToConfirm, checkInstanceIds, MOST_INSTANCES, readCount, readTimeout } from '../input.ts';
import { someOf, tell } from '../output.ts';
import { countsByState, linesByState, printResult, progressPrinter, totalJobs } from '../progress.ts';
import { connectToGroup } from '../target.ts';
import { type RolloutOptions, rolloutFlagsIn, runRollout } from './roll-out.ts';

export interface ReplaceOptions extends RolloutOptions {
  readonly atOnce?: string;
  readonly force?: boolean;
  readonly yes?: boolean;
}

function shortfallText({ missing, workerless }: ReplaceProgress): string {
  const cause = workerless.length > 0 ? ` No live worker on ${someOf(workerless)}.` : '';
  return missing > 0 ? ` The group is ${missing} short of its desired capacity.${cause}` : '';
}

export async function runReplace(ids: readonly string[], options: ReplaceOptions): Promise<void> {
  const { force, yes } = options;
  if (ids.length === 0) {
    const stray = force ? '--force' : options.atOnce !== undefined && '--at-once';
    if (stray)
      throw new SettingError(`${stray} needs instance ids. A roll-out kills no job, and --surge sets its pace.`);
    return runRollout(options);
  }
  const [stray] = rolloutFlagsIn(options);
  if (stray) throw new SettingError(`${stray} is for a roll-out, and cannot be given with instance ids.`);
  checkInstanceIds(ids);
  const atOnce = options.atOnce === undefined ? undefined : readCount('--at-once', options.atOnce, 1, MOST_INSTANCES);
  const timeoutMs = readTimeout(options.timeout);
  const target = await connectToGroup(options);
  const showProgress = progressPrinter();
  async function confirm(instances: readonly Replacement[]): Promise<boolean> {
    const doomed = instances.filter(({ state }) => state !== 'gone' && state !== 'unreadable');
    tell(`In ${target.group}, --force terminates these without waiting, and KILLS whatever runs on them:`);
    for (const line of linesByState(doomed)) tell(`  ${line}`);
    tell(`Jobs known to be there now: ${totalJobs(doomed)}.`);
    return yes || askToConfirm();
  }
  const onProgress = (progress: ReplaceProgress): void =>
    showProgress(countsByState(progress.instances) + shortfallText(progress));
  const result = await replace(
    { group: target.group, ids, force, atOnce, timeoutMs, onProgress, confirm: force ? confirm : undefined },
    target,
  );
  const forceable = result.instances.some((one) => isDrainInDoubt(one) && one.state !== 'unreadable');
  const closing = {
    done: 'Done. Auto Scaling launches what is missing.',
    declined: 'Nothing was changed.',
    incomplete: `Some were left in place, since work may run there.${forceable ? ' --force kills it.' : ''}`,
    'timed-out': `The time is up.${shortfallText(result)} Run the command again to go on, or call it off with \`idlefence drain --undo\`.`,
  };
  printResult(options, result, linesByState(result.instances), closing[result.outcome]);
}
