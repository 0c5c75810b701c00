import { readSetting, readWorkerSettings, type WorkerOptions } from '../../core/settings.ts';
import { runRealWorker } from '../../host/wiring.ts';
import { checkCommand, runOnInstance } from '../on-instance.ts';

export interface RunFlags extends WorkerOptions {
  readonly onTerminate?: string;
  readonly drainSignal?: string;
}

export async function run(jobs: string[], { onTerminate, drainSignal: given, ...options }: RunFlags): Promise<void> {
  const settings = readWorkerSettings(options, process.env);
  const drainSignal = readSetting('drainSignal', given, process.env);
  // The command is checked now, because otherwise each message would lose a receive to the same mistake.
  await checkCommand(jobs[0]);
  await runOnInstance(settings, onTerminate, (thisProcess) => runRealWorker({ ...thisProcess, jobs, drainSignal }));
}
