import type { Runtime } from '../core/clock.ts';
import { isTransient, messageOf, ServiceError, SettingError } from '../core/errors.ts';
import type { Log, Message, Queue } from '../core/ports.ts';
import { describeSetting } from '../core/settings.ts';
import { MINUTE } from '../core/timing.ts';
import { Patience, pauseAfter } from './patience.ts';

/** An outage and a wrong address look alike, so a service has this long to answer before the worker gives up. */
const PATIENCE_MS = MINUTE;

export const ADVICE = {
  metadata:
    'A worker runs on an EC2 instance. In a container, set the metadata hop limit to 2. Elsewhere, set ' +
    'AWS_EC2_METADATA_SERVICE_ENDPOINT, as `idlefence local` shows.',
  table: `Check ${describeSetting('table')}, AWS_REGION, AWS_ENDPOINT_URL and the instance's role.`,
  protection: `Check ${describeSetting('group')}, AWS_REGION, AWS_ENDPOINT_URL and the instance's role.`,
  queue: `Check ${describeSetting('queueUrl')}, AWS_ENDPOINT_URL and the instance's role.`,
} as const;

export function withAdvice(error: unknown, advice: string): unknown {
  return error instanceof ServiceError ? new SettingError(`${error.message}. ${advice}`, { cause: error }) : error;
}

/** One step of start-up. Resolves with nothing if the worker is told to drain first. */
export async function startUp<Result>(
  services: Runtime & { readonly log: Log },
  draining: AbortSignal,
  advice: string,
  step: () => Promise<Result>,
): Promise<Result | undefined> {
  const patience = new Patience(services, { outageMs: PATIENCE_MS });
  let warned = false;
  for (let failures = 1; !draining.aborted; failures++) {
    try {
      return await step();
    } catch (error) {
      if (!patience.allowsRetryAfter(error)) throw withAdvice(error, advice);
      // A refusal needs no warning: within seconds it has passed, or it is the reason that the worker stops.
      if (isTransient(error) && !warned) {
        warned = true;
        services.log({ level: 'warn', event: 'waiting-to-start', message: `${messageOf(error)}. ${advice}` });
      }
      await pauseAfter(services, failures, draining);
    }
  }
  return undefined;
}

const NO_MESSAGE: Message = {
  receipt: 'idlefence-permission-check',
  job: { id: '', body: '', attempt: 0, sentAt: 0, attributes: {} },
};

/** Without these two permissions every job would run, and then run again. SQS refuses the receipt either way. */
export async function checkPermissions(queue: Queue): Promise<void> {
  for (const result of await Promise.allSettled([queue.hide(NO_MESSAGE, 0), queue.delete(NO_MESSAGE)])) {
    if (result.status === 'rejected' && result.reason instanceof ServiceError && result.reason.fault === 'denied') {
      throw result.reason;
    }
  }
}
