/** An `unavailable` fault passes by itself, and a `denied` one sometimes does. The others need a person to fix them. */
export type ServiceFault = 'unavailable' | 'denied' | 'not-found' | 'invalid';

/** A failed call to an AWS service or to instance metadata. A write that fails as `unavailable` may still land. */
export class ServiceError extends Error {
  override readonly name = 'ServiceError';
  readonly fault: ServiceFault;

  constructor(fault: ServiceFault, message: string, options?: ErrorOptions) {
    super(message, options);
    this.fault = fault;
  }
}

/** A setting or an input is wrong. The message names it, and trying again will not help. */
export class SettingError extends Error {
  override readonly name = 'SettingError';
}

/** Whether the service was throttled or out of reach. */
export function isTransient(error: unknown): boolean {
  return error instanceof ServiceError && error.fault === 'unavailable';
}

/** Whether trying again may help. AWS at times denies a request, and accepts the same request a moment later. */
export function mayPass(error: unknown): boolean {
  return isTransient(error) || (error instanceof ServiceError && error.fault === 'denied');
}

/** The full text of whatever was thrown. Use this to look for a phrase, and `messageOf` to log it. */
export function wholeMessageOf(error: unknown): string {
  try {
    return String(error instanceof Error ? error.message || error.name : error);
  } catch {
    return 'a value that has no text';
  }
}

const LONGEST_MESSAGE = 1000;
const KEPT_ENDING = 300;
const GAP = ' ... ';

/** An error's text for a log. A long text loses its middle, since AWS quotes a long value first and its reason last. */
export function messageOf(error: unknown): string {
  const text = wholeMessageOf(error);
  if (text.length <= LONGEST_MESSAGE) return text;
  return text.slice(0, LONGEST_MESSAGE - KEPT_ENDING - GAP.length) + GAP + text.slice(-KEPT_ENDING);
}
