// What the commands that run on an instance have in common.
import type { Command } from 'commander';
import { SettingError } from '../core/errors.ts';
import type { FenceSettings } from '../core/settings.ts';
import type { ProcessOptions } from '../host/wiring.ts';
import type { Stop } from '../worker/work.ts';
import { setting, tableOption } from './command.ts';

export function withFenceOptions(command: Command): Command {
  return command
    .addOption(tableOption())
    .addOption(setting('group', 'name', "the Auto Scaling group (default: from the instance's tags)"))
    .addOption(setting('heartbeat', 'duration', 'the longest time between heartbeats (default: 20s)'))
    .addOption(setting('labels', 'key=value,...', "labels for the policy's keep and prefer rules"))
    .addOption(setting('cleanup', 'script', 'a shell command that ends what runs $IDLEFENCE_RUN_PREFIX* left behind'))
    .addOption(setting('onTerminate', 'script', 'a shell command that the termination hook waits for, after the jobs'));
}

/** Runs `use` with this process as its instance's occupant, which drains on the usual signals. */
export async function occupy<Settings extends FenceSettings>(
  settings: Settings,
  onTerminate: string | undefined,
  use: (occupant: ProcessOptions<Settings> & Stop) => Promise<void>,
): Promise<void> {
  const { systemRuntime } = await import('../aws/runtime.ts');
  const { readSetting } = await import('../core/settings.ts');
  const { JobPipes } = await import('../host/process/job-pipes.ts');
  const { holdIdFor } = await import('../fence/recovery.ts');
  const { shellOnTerminate } = await import('../host/process/shell.ts');
  const { standardStreams } = await import('../host/process/standard-streams.ts');
  const { stopOn } = await import('../host/signals.ts');
  const { clock, random } = systemRuntime;
  const streams = standardStreams(clock);
  const output = { log: streams.jsonLog, pipes: new JobPipes(streams, clock) };
  const script = readSetting('onTerminate', onTerminate, process.env);
  await use({
    ...output,
    settings,
    holdId: holdIdFor(settings, random),
    onTerminate: script ? shellOnTerminate(script, { ...systemRuntime, ...output }) : undefined,
    ...stopOn(['SIGTERM', 'SIGINT', 'SIGHUP']),
  }).finally(() => output.pipes.close());
}

export async function checkCommand(name = ''): Promise<void> {
  const { default: which } = await import('which');
  if (await which(name, { nothrow: true })) return;
  const hint = 'It runs with no shell: for a pipeline, use -- sh -c "...".';
  throw new SettingError(`The command ${JSON.stringify(name)} was not found, or is not executable. ${hint}`);
}
