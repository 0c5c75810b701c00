import { setImmediate } from 'node:timers/promises';
import type { Log } from '../../core/ports.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';

/**
 * On an instance that is leaving, keeps the agent running until its clients are done. No other agent will start there
 * to take their releases, and the termination hook waits for those.
 */
export async function outlastClients(
  keeper: HoldKeeper,
  { log, aborting }: { readonly log: Log; readonly aborting: AbortSignal },
): Promise<void> {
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
