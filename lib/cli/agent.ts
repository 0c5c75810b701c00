import { once } from 'node:events';
import type { Command } from 'commander';
import type { FenceOptions } from '../core/settings.ts';
import type { TableHoldKeeper } from '../fence/table-hold-keeper.ts';
import { DEFAULT_SOCKET } from '../host/agent/protocol.ts';
import { command, setting } from './command.ts';
import { occupy, withFenceOptions } from './instance-options.ts';
import { leaveProcessOneToShell } from './process-one.ts';

interface AgentOptions extends FenceOptions {
  readonly socket?: string;
  readonly socketGroup?: string;
  readonly onTerminate?: string;
}

export function agentCommand(): Command {
  const summary = 'heartbeat for this instance, and serve holds to other programs over a local socket';
  return withFenceOptions(command('agent', summary, 'idlefence agent --table fence --socket-group celery'))
    .addOption(setting('socket', 'path', `where to listen (default: ${DEFAULT_SOCKET})`))
    .addOption(setting('socketGroup', 'name', "the Unix group that may connect (default: only the agent's user)"))
    .hook('preAction', leaveProcessOneToShell)
    .action(agent);
}

async function agent({ socket, socketGroup, onTerminate, ...options }: AgentOptions): Promise<void> {
  const { readFenceSettings, readSetting } = await import('../core/settings.ts');
  const { AGENT_SOURCE, agentApi } = await import('../host/agent/api.ts');
  const { ClientHolds } = await import('../host/agent/client-holds.ts');
  const { outlastClients } = await import('../host/agent/last-clients.ts');
  const { listenPrivately } = await import('../host/agent/socket.ts');
  const { runRealFence } = await import('../host/wiring.ts');
  const path = readSetting('socket', socket, process.env) ?? DEFAULT_SOCKET;
  const group = readSetting('socketGroup', socketGroup, process.env);
  const settings = readFenceSettings({ ...options, mode: 'table' }, process.env);

  await occupy(settings, onTerminate, (occupant) =>
    runRealFence(occupant, AGENT_SOURCE, async (guard, services) => {
      const guests = new ClientHolds(guard as TableHoldKeeper, services);
      const api = agentApi(guard as TableHoldKeeper, guests, services);
      // Takes over the holds of an earlier agent's clients.
      await guard.sync();
      const server = await listenPrivately(path, group, api, occupant.log);
      occupant.log({ level: 'info', event: 'started', message: `Serving holds at ${path}.` });
      if (!occupant.draining.aborted) await once(occupant.draining, 'abort');
      await outlastClients(guard, occupant);
      // Otherwise its clients' holds stay in the record, for the next agent.
      server.close().closeAllConnections();
      guests.hangUp();
    }),
  );
}
