import { once } from 'node:events';
import type { Command } from 'commander';
import { type FenceOptions, readFenceSettings, readSetting, settingNames } from '../../core/settings.ts';
import { DEFAULT_SOCKET, FENCE_SETTINGS } from '../../core/settings-table.ts';
import type { TableHoldKeeper } from '../../fence/table-hold-keeper.ts';
import { runOnInstance } from '../instance-options.ts';
import { leaveProcessOneToShell } from '../process-one.ts';
import { command } from '../program/flags.ts';
import { withSettings } from '../setting-option.ts';

interface AgentOptions extends FenceOptions {
  readonly socket?: string;
  readonly socketGroup?: string;
  readonly onTerminate?: string;
}

export function agentCommand(): Command {
  const summary = 'heartbeat for this instance, and serve holds to other programs over a local socket';
  const base = command('agent', summary, 'idlefence agent --table fence --socket-group celery');
  // The agent keeps its clients' holds in the record, so it has no protection mode.
  const withTable = settingNames(FENCE_SETTINGS).filter((name) => name !== 'mode' && name !== 'hook');
  return withSettings(base, [...withTable, 'onTerminate', 'socket', 'socketGroup'])
    .hook('preAction', leaveProcessOneToShell)
    .action(agent);
}

async function agent({ socket, socketGroup, onTerminate, ...options }: AgentOptions): Promise<void> {
  const { AGENT_SOURCE, agentApi } = await import('../../host/agent/api.ts');
  const { ClientHolds } = await import('../../fence/client-holds.ts');
  const { outlastClients } = await import('../../host/agent/last-clients.ts');
  const { listenPrivately } = await import('../../host/agent/socket.ts');
  const { runRealFence } = await import('../../host/wiring.ts');
  const path = readSetting('socket', socket, process.env) ?? DEFAULT_SOCKET;
  const group = readSetting('socketGroup', socketGroup, process.env);
  const settings = readFenceSettings({ ...options, mode: 'table' }, process.env);

  await runOnInstance(settings, onTerminate, (thisProcess) =>
    runRealFence(thisProcess, AGENT_SOURCE, async ({ keeper }, services) => {
      const clientHolds = new ClientHolds(keeper as TableHoldKeeper, services);
      const api = agentApi(keeper as TableHoldKeeper, clientHolds, services);
      // This write takes over the holds of an earlier agent's clients.
      await keeper.writeNow();
      const server = await listenPrivately(path, group, api, thisProcess.log);
      thisProcess.log({ level: 'info', event: 'started', message: `Serving holds at ${path}.` });
      if (!thisProcess.draining.aborted) await once(thisProcess.draining, 'abort');
      await outlastClients(keeper, thisProcess);
      // Any holds that clients still have stay in the record, for the next agent.
      server.close().closeAllConnections();
      clientHolds.hangUp();
    }),
  );
}
