import { type FenceOptions, readFenceSettings, readSetting } from '../../core/settings.ts';
import { DEFAULT_SOCKET } from '../../core/settings-table.ts';
import { runAgent } from '../../host/agent/serve.ts';
import { runOnInstance } from '../on-instance.ts';

export interface AgentFlags extends FenceOptions {
  readonly socket?: string;
  readonly socketGroup?: string;
  readonly onTerminate?: string;
}

export async function agent({ socket, socketGroup, onTerminate, ...options }: AgentFlags): Promise<void> {
  const path = readSetting('socket', socket, process.env) ?? DEFAULT_SOCKET;
  const group = readSetting('socketGroup', socketGroup, process.env);
  const settings = readFenceSettings({ ...options, mode: 'table' }, process.env);
  await runOnInstance(settings, onTerminate, (thisProcess) => runAgent(thisProcess, { path, group }));
}
