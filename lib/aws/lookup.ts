// `dns.lookup` waits for one of libuv's four threads, which the whole process shares. A job's handler can take them all
// (sharp, zlib, crypto), and then no connection could be opened to renew its message.
import { execFile } from 'node:child_process';
import dns, { type LookupAddress, type LookupOptions } from 'node:dns';
import { isIP, type LookupFunction } from 'node:net';
import { SECOND } from '../core/timing.ts';

/** A look-up that takes longer than this is probably waiting for a thread. */
const POOL_WAIT_MS = 200;
/** After this long the last known addresses are tried, while a request to DynamoDB still has time to use them. */
const GETENT_WAIT_MS = 800;
const GETENT_TIMEOUT_MS = 30 * SECOND;
/** A result of `getent` is reused for this long, so that a burst of connections or retries starts only one process. */
const GETENT_REUSE_MS = SECOND;

type Addresses = readonly LookupAddress[];

/**
 * Asks the system's resolver from another process. Node's `dns.resolve` needs no thread either, but it knows nothing
 * of /etc/hosts or search domains.
 */
async function getent(hostname: string): Promise<Addresses> {
  const { promise: printed, resolve, reject } = Promise.withResolvers<string>();
  const limits = { timeout: GETENT_TIMEOUT_MS, killSignal: 'SIGKILL' } as const;
  execFile('getent', ['ahosts', hostname], limits, (error, text) => (error ? reject(error) : resolve(text)));
  const firstWords = new Set((await printed).match(/^\S+/gm));
  const addresses = [...firstWords].map((address) => ({ address, family: isIP(address) }));
  if (addresses.length === 0 || addresses.some(({ family }) => !family)) throw new Error('getent gave no addresses.');
  return addresses;
}

/** One host name, and the look-ups that are under way for it. Connections that are opened together share them. */
class HostLookups {
  readonly #name: string;
  #lastKnown?: Addresses;
  #fromPool?: Promise<Addresses>;
  #fromGetent?: Promise<Addresses>;

  constructor(name: string) {
    this.#name = name;
  }

  /**
   * Asks libuv's thread pool, then `getent` too, and then uses the last known addresses. Only the pool can reject, so a
   * name that does not exist gives Node's usual error.
   */
  addresses(options: LookupOptions): Promise<Addresses> {
    const { promise, resolve, reject } = Promise.withResolvers<Addresses>();
    const useLastKnown = (): void => this.#lastKnown && resolve(this.#lastKnown);
    const timers = [
      setTimeout(() => this.#askGetent().then(resolve, useLastKnown), POOL_WAIT_MS),
      setTimeout(useLastKnown, POOL_WAIT_MS + GETENT_WAIT_MS),
    ];
    this.#askPool(options).then(resolve, reject);
    return promise.finally(() => timers.forEach(clearTimeout));
  }

  #askPool(options: LookupOptions): Promise<Addresses> {
    this.#fromPool ??= new Promise<Addresses>((resolve, reject) =>
      dns.lookup(this.#name, { ...options, all: true }, (error, found) => (error ? reject(error) : resolve(found))),
    )
      .then((found) => this.#remember(found))
      .finally(() => {
        this.#fromPool = undefined;
      });
    return this.#fromPool;
  }

  #askGetent(): Promise<Addresses> {
    const forget = (): void => {
      this.#fromGetent = undefined;
    };
    this.#fromGetent ??= getent(this.#name)
      .then((found) => this.#remember(found))
      .finally(() => setTimeout(forget, GETENT_REUSE_MS).unref());
    return this.#fromGetent;
  }

  #remember(addresses: Addresses): Addresses {
    this.#lastKnown = addresses;
    return addresses;
  }
}

const hosts = new Map<string, HostLookups>();

/** `dns.lookup` for a connection of either IP family, which also answers while libuv's threads are all busy. */
export const lookup: LookupFunction = (hostname, options, callback) => {
  // No job's handler runs in a Lambda function, and a small one has no time to start a process.
  if (process.env.AWS_LAMBDA_FUNCTION_NAME) return dns.lookup(hostname, options, callback);
  const host = hosts.get(hostname) ?? new HostLookups(hostname);
  hosts.set(hostname, host);
  host.addresses(options).then(
    (all) => (options.all ? callback(null, [...all]) : callback(null, all[0]?.address ?? '', all[0]?.family)),
    (error: NodeJS.ErrnoException) => callback(error, []),
  );
};
