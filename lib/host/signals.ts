import type { Stop } from '../worker/work.ts';

/** npm and terminals both pass one Ctrl-C on, so two signals this close together are one request. */
export const ECHO_MS = 1000;

/** Drains on any of `signals`. A second Ctrl-C aborts the jobs; a repeated SIGTERM never does. */
export function stopOn(signals: readonly NodeJS.Signals[]): Stop & { dispose(): void } {
  const draining = new AbortController();
  const aborting = new AbortController();
  let firstInterruptAt: number | undefined;
  function listener(signal: NodeJS.Signals): void {
    draining.abort();
    if (signal !== 'SIGINT') return;
    firstInterruptAt ??= performance.now();
    if (performance.now() - firstInterruptAt > ECHO_MS) aborting.abort();
  }
  for (const signal of signals) process.on(signal, listener);
  return {
    draining: draining.signal,
    aborting: aborting.signal,
    dispose() {
      for (const signal of signals) process.off(signal, listener);
    },
  };
}
