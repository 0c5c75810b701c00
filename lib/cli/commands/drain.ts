import { SettingError } from '../../core/errors.ts';
import { drain } from '../../operator/drain.ts';
import { checkInstanceIds, readTimeout } from '../input.ts';
import type { TargetOptions } from '../program/flags.ts';
import { countsByState, linesByState, printResult, progressPrinter } from '../progress.ts';
import { connectToGroup } from '../target.ts';

export interface DrainOptions extends TargetOptions {
  readonly all?: boolean;
  readonly undo?: boolean;
  readonly wait?: boolean;
  readonly timeout?: string;
}

export async function runDrain(ids: readonly string[], options: DrainOptions): Promise<void> {
  const { all = false, undo, wait } = options;
  if (all === ids.length > 0) throw new SettingError('Give either instance ids or --all.');
  if (undo && wait) throw new SettingError('--undo has nothing to wait for. Leave out --wait.');
  if (options.timeout !== undefined && !wait) throw new SettingError('--timeout needs --wait.');
  checkInstanceIds(ids);
  const waitMs = wait ? readTimeout(options.timeout) : undefined;
  const target = await connectToGroup(options);
  const showProgress = progressPrinter();
  const result = await drain(
    {
      group: target.group,
      ids: all ? 'all' : ids,
      undo,
      waitMs,
      onProgress: (instances) => showProgress(countsByState(instances)),
    },
    target,
  );
  const lasts = 'A drain lasts until `idlefence drain --undo`.';
  const closing = {
    done: undo ? `Drains undone: ${result.changed}.` : lasts,
    incomplete: 'Not all are known to be as you asked. `idlefence explain ID` says more.',
    'timed-out': `The time is up, and the drains go on. ${lasts}`,
  };
  const lines = result.instances.length > 0 ? linesByState(result.instances) : ['The group has no instances.'];
  printResult(options, result, lines, closing[result.outcome]);
}
