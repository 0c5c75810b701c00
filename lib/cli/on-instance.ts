// What the commands that run on an instance have in common.
import which from 'which';
import { systemRuntime } from '../aws/runtime.ts';
import { SettingError } from '../core/errors.ts';
import { type FenceSettings, readSetting } from '../core/settings.ts';
import { holdIdFor } from '../fence/recovery.ts';
import { shellOnTerminate } from '../host/command/shell.ts';
import { JobPipes } from '../host/output/job-pipes.ts';
import { standardStreams } from '../host/output/standard-streams.ts';
import { stopOn } from '../host/signals.ts';
import type { ProcessOptions } from '../host/wiring.ts';
import type { Stop } from '../worker/work.ts';

/** Sets up this process's output and `--on-terminate`, and runs `use`, which the usual signals tell to drain. */
export async function runOnInstance<Settings extends FenceSettings>(
  settings: Settings,
  onTerminate: string | undefined,
  use: (thisProcess: ProcessOptions<Settings> & Stop) => Promise<void>,
): Promise<void> {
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
  if (await which(name, { nothrow: true })) return;
  const hint = 'It runs with no shell: for a pipeline, use -- sh -c "...".';
  throw new SettingError(`The command ${JSON.stringify(name)} was not found, or is not executable. ${hint}`);
}
