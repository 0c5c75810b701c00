import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { systemRuntime } from '../../aws/runtime.ts';
import type { FenceSettings } from '../../core/settings.ts';
import { ClientHolds } from '../../fence/client-holds.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';
import type { TableHoldKeeper } from '../../fence/table-hold-keeper.ts';
import type { Stop } from '../../worker/work.ts';
import { type ProcessOptions, runRealFence } from '../wiring.ts';
import { AGENT_SOURCE, agentApi } from './api.ts';
import { ClientJobs } from './client-jobs.ts';
import { ClientSlots } from './client-slots.ts';
import { listenPrivately } from './socket.ts';

type AgentProcess = ProcessOptions<FenceSettings> & Stop;

/** Heartbeats, and serves holds at the socket, until the agent is told to drain. Its settings must name a table. */
export function runAgent(
  agent: AgentProcess,
  socket: { readonly path: string; readonly group?: string },
): Promise<void> {
  const { log, draining } = agent;
  const clientSlots = new ClientSlots(systemRuntime.clock);
  return runRealFence({ ...agent, slots: () => clientSlots.report }, AGENT_SOURCE, async (state, services) => {
    const keeper = state.keeper as TableHoldKeeper;
    const clientHolds = new ClientHolds(keeper, services);
    const clientJobs = new ClientJobs(state.stats, services.clock);
    keeper.clientJobs = clientJobs;
    // This write takes over the holds of an earlier agent's clients.
    await keeper.writeNow();
    const api = agentApi(keeper, clientHolds, clientJobs, clientSlots, services);
    const server = await listenPrivately(socket.path, socket.group, api, log);
    log({ level: 'info', event: 'started', message: `Serving holds at ${socket.path}.` });
    if (!draining.aborted) await once(draining, 'abort');
    await outlastClients(keeper, agent);
    // Any holds that clients still have stay in the record, for the next agent.
    server.close().closeAllConnections();
    clientHolds.hangUp();
  });
}

/**
 * On an instance that is leaving, keeps the agent running until its clients are done. No other agent will start there
 * to take their releases, and the termination hook waits for those.
 */
async function outlastClients(keeper: HoldKeeper, { log, aborting }: AgentProcess): Promise<void> {
  const { instance, changes } = keeper;
  const needed = (): boolean =>
    !aborting.aborted && keeper.anyoneBusy && (instance.departing || instance.notice?.why === 'spot-interruption');
  // The shutdown's SIGTERM can come before the next reading of metadata.
  await instance.refresh();
  if (!needed()) return;
  log({ level: 'info', event: 'draining', message: 'The instance is leaving. Waiting for its holds to end.' });
  changes.announceOnAbort(aborting);
  await changes.until(() => !needed());
  // The client that sent the last release has yet to get its reply.
  await setImmediate();
}
