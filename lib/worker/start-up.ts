import type { Runtime } from '../core/clock.ts';
import { isTransient, mayPass, messageOf, ServiceError, SettingError } from '../core/errors.ts';
import type { Log, Message, Queue } from '../core/ports.ts';
import { forUpTo, retry } from '../core/retry.ts';
import { describeSetting } from '../core/settings.ts';
import { MINUTE } from '../core/timing.ts';

/** An outage and a wrong address look alike, so a service has this long to answer before the worker gives up. */
const LONGEST_OUTAGE_MS = MINUTE;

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

/** Runs one step of start-up, with retries. Resolves with nothing if the worker is told to drain first. */
export async function startUp<Result>(
  services: Runtime & { readonly log: Log },
  draining: AbortSignal,
  advice: string,
  step: () => Promise<Result>,
): Promise<Result | undefined> {
  if (draining.aborted) return undefined;
  const limits = forUpTo(services.clock, { outageMs: LONGEST_OUTAGE_MS });
  let warned = false;
  function retryIf(error: unknown, failures: number): boolean {
    if (!limits.retryIf(error, failures)) return false;
    // A denial needs no warning: within seconds it has passed, or it is the error that stops the worker.
    if (isTransient(error) && !warned) {
      warned = true;
      services.log({ level: 'warn', event: 'waiting-to-start', message: `${messageOf(error)}. ${advice}` });
    }
    return true;
  }
  try {
    return await retry(services, { retryIf, signal: draining }, step);
  } catch (error) {
    if (draining.aborted && mayPass(error)) return undefined;
    throw withAdvice(error, advice);
  }
}

const NO_MESSAGE: Message = {
  receipt: 'idlefence-permission-check',
  job: { id: '', body: '', queue: '', attempt: 0, sentAt: 0, attributes: {} },
};

/**
 * Rejects if the role may not hide or delete messages, since every job would then run again and again. It sends a
 * made-up receipt, which SQS refuses in any case, and only tells a denial from that refusal.
 */
export async function checkPermissions(queue: Queue): Promise<void> {
  for (const result of await Promise.allSettled([queue.hide(NO_MESSAGE, 0), queue.delete(NO_MESSAGE)])) {
    if (result.status === 'rejected' && result.reason instanceof ServiceError && result.reason.fault === 'denied') {
      throw result.reason;
    }
  }
}
