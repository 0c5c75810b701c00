// Runs the `cleanup` and `onTerminate` commands. The operator wrote them, so they get a shell. No text of a job reaches
// them.
import { spawnSync } from 'node:child_process';
import { SettingError } from '../../core/errors.ts';
import { describeSetting } from '../../core/settings.ts';
import { HOUR, MINUTE, SECOND } from '../../core/timing.ts';
import type { OnTerminate } from '../../worker/on-terminate.ts';
import { startFailure } from '../process/start-failure.ts';
import { describeExit } from '../process/tree.ts';
import { type PipedServices, runPiped } from './piped-command.ts';

function shellCommand(
  setting: 'cleanup' | 'onTerminate',
  script: string,
  timeoutMs: number,
  services: PipedServices,
): (variables: NodeJS.ProcessEnv) => Promise<void> {
  const { status, stderr, error } = spawnSync('/bin/sh', ['-n', '-c', script], { encoding: 'utf8' });
  if (error) throw startFailure(error);
  if (status !== 0)
    throw new SettingError(`The setting ${describeSetting(setting)} is not a shell command: ${stderr?.trim()}`);
  return async (variables) => {
    const mark = `idlefence-script-${services.random.id()}`;
    const stop = new AbortController();
    const cancel = services.clock.after(timeoutMs, () => stop.abort());
    const env = { ...process.env, ...variables, IDLEFENCE_SHELL_ID: mark };
    const launch = { words: ['/bin/sh', '-c', script], env, input: '', mark, graceMs: SECOND };
    const exit = await runPiped({ ...launch, stop: stop.signal }, services).finally(cancel);
    if (stop.signal.aborted) throw new Error(`The ${setting} command took over ${timeoutMs / MINUTE} minutes.`);
    if (exit.code !== 0) throw new Error(`The ${setting} command ${describeExit(exit)}.`);
  };
}

export function shellCleanUp(script: string, services: PipedServices): (runPrefix: string) => Promise<void> {
  const run = shellCommand('cleanup', script, 5 * MINUTE, services);
  return (runPrefix) => run({ IDLEFENCE_RUN_PREFIX: runPrefix });
}

/** The time limit is the longest that any termination hook can wait. */
export function shellOnTerminate(script: string, services: PipedServices): OnTerminate {
  const run = shellCommand('onTerminate', script, 48 * HOUR, services);
  return (notice) => run({ IDLEFENCE_NOTICE: JSON.stringify(notice) });
}
