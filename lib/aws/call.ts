// Gives each SDK call a deadline, and turns its errors into `ServiceError`s, which say whether a retry can help.
import { ServiceError, type ServiceFault, wholeMessageOf } from '../core/errors.ts';

const DENIED =
  /AccessDenied|UnauthorizedOperation|UnrecognizedClient|InvalidClientTokenId|SignatureDoesNotMatch|InvalidSignature|InvalidSecurity/;
const NOT_FOUND = /ResourceNotFound|QueueDoesNotExist|NonExistentQueue/;
const INVALID = /Validation|InvalidParameter|InvalidAddress|InvalidMessageContents|UnsupportedOperation/;
/** When a proxy refuses a tunnel, Node's error quotes the proxy's URL, with its user name and password. */
const LOGIN_IN_URL = /:\/\/[^\s/]*@/g;

/**
 * An error counts as an outage, and is retried, unless it is known to need a person. Credentials that cannot be fetched
 * are an outage.
 */
function classifyError(name: string, message: string): ServiceFault {
  // A signature is out of date when the clock was wrong or the process was frozen in mid-request. The next attempt
  // succeeds.
  if (/Signature (expired|not yet current)/.test(message)) return 'unavailable';
  if (DENIED.test(name)) return 'denied';
  if (NOT_FOUND.test(name)) return 'not-found';
  return INVALID.test(name) ? 'invalid' : 'unavailable';
}

export function errorName(error: unknown): string {
  return error instanceof Error ? error.name : '';
}

/** Resolves with true if the request succeeds, and with false if it fails with `expectedError`. */
export async function doneUnless(expectedError: string, request: Promise<unknown>): Promise<boolean> {
  try {
    await request;
    return true;
  } catch (error) {
    if (errorName(error) === expectedError) return false;
    throw error;
  }
}

/**
 * Makes one SDK call, ends it within `timeoutMs`, and translates its error.
 * The SDK's own timeouts cover neither fetching credentials nor a reply that stalls half-way.
 */
export async function call<Result>(
  what: string,
  timeoutMs: number,
  send: (options: { abortSignal: AbortSignal }) => Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  const request = new AbortController();
  const { promise: abandoned, reject } = Promise.withResolvers<never>();
  const abandon = (why: string): void => {
    reject(new Error(why));
    request.abort();
  };
  const cancel = (): void => abandon('cancelled');
  const timer = setTimeout(abandon, timeoutMs, `no reply within ${timeoutMs} ms`);
  signal?.addEventListener('abort', cancel);
  try {
    signal?.throwIfAborted();
    return await Promise.race([abandoned, send({ abortSignal: request.signal })]);
  } catch (cause) {
    const name = errorName(cause);
    const text = wholeMessageOf(cause).replace(LOGIN_IN_URL, '://');
    const detail = name === 'Error' ? text : `${name}: ${text}`;
    throw new ServiceError(classifyError(name, detail), `${what} failed: ${detail}`, { cause });
  } finally {
    clearTimeout(timer);
    signal?.removeEventListener('abort', cancel);
  }
}
