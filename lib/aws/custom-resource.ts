import { SECOND } from '../core/timing.ts';
import type { ResourceServices } from '../custom-resources/response.ts';
import { call } from './call.ts';
import { systemRuntime } from './runtime.ts';
import { lambdaTelemetry } from './telemetry.ts';

export const REQUEST_TIMEOUT_MS = 15 * SECOND;

export function resourceServices(): ResourceServices {
  return {
    ...systemRuntime,
    log: lambdaTelemetry().log,
    reply: (url, response) =>
      call('Answering CloudFormation', REQUEST_TIMEOUT_MS, async ({ abortSignal }) => {
        // The body is sent as bytes, because `fetch` would give text a content type and the URL is signed for none.
        const body = new TextEncoder().encode(JSON.stringify(response));
        // A connection that is kept for the next call would die while the function is frozen.
        const headers = { connection: 'close' };
        const { ok, status } = await fetch(url, { method: 'PUT', headers, body, signal: abortSignal });
        if (!ok) throw new Error(`status ${status}`);
      }),
  };
}
