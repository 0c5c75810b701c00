import { setImmediate } from 'node:timers/promises';
import type { Log } from '../../core/ports.ts';
import type { HoldKeeper } from '../../fence/hold-keeper.ts';

/** No other agent will follow on an instance that is leaving, to take the releases that its hook waits for. */
export async function outlastClients(
  guard: HoldKeeper,
  { log, aborting }: { readonly log: Log; readonly aborting: AbortSignal },
): Promise<void> {
  const { instance, changes } = guard;
  const needed = (): boolean =>
    !aborting.aborted && guard.anyoneBusy && (instance.departing || instance.notice?.why === 'spot-interruption');
  // The shutdown's SIGTERM can come before the next reading of metadata.
  await instance.refresh();
  if (!needed()) return;
  log({ level: 'info', event: 'draining', message: 'The instance is leaving. Waiting for its holds to end.' });
  aborting.addEventListener('abort', () => changes.announce(), { once: true });
  await changes.until(() => !needed());
  // The last release has yet to be answered.
  await setImmediate();
}
